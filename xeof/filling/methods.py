"""`xeof.dineof`, `xeof.fill` and `xeof.eofs`."""

from typing import Any, Unpack, cast

from xeof.fields.loading import Field, load_field
from xeof.fields.preparing.merging import is_dict
from xeof.filling.combining.inputs import Inputs
from xeof.filling.directions.fit import DirectedFit
from xeof.filling.directions.result import DirectedResult
from xeof.filling.fitting import CLASSIC, DINEOF, FILL, Recipe, fill_gaps
from xeof.filling.result import FilledResult
from xeof.filling.unseen.image import FilledImage, with_one_sample
from xeof.grouping import grouped
from xeof.keywords import CombiningKeywords, FillKeywords, Mask
from xeof.messages import InputWarning, warn
from xeof.modes.pca import pca_of
from xeof.modes.result import Result
from xeof.parameters import MODES_OR_SHARE, Data, checked, one_seed


@grouped
@checked(n=MODES_OR_SHARE)
def dineof(
    data: Data,
    n: float | None = None,
    *,
    classic: bool = False,
    **keywords: Unpack[CombiningKeywords],
) -> FilledResult[Data]:
    """Fill the gaps with EOFs, and return the filled field with its EOFs.

    Parameters
    ----------
    n : int or float, optional
        The most modes that the fill may use, and the number of EOFs returned. By default, as many
        as lower the error on held-out values. A share such as 0.9 sets no limit on the fill, and
        returns the fewest EOFs that hold that much of the complete field's variance.
    classic : bool
        Run the algorithm of Beckers and Rixen (2003): no shrinkage, time filter or weights, and no
        limits but `bounds`.
    {combining}
    {shared}
    {filling}

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> result = field["observed"].eof.dineof(n=9)
    >>> int(field["observed"].isnull().sum()), int(result.filled.isnull().sum())
    (2500, 0)
    """
    if classic and isinstance(keywords["weights"], str) and keywords["weights"] == "auto":
        keywords["weights"] = None
    if classic and keywords["bounds"] is None:
        keywords["bounds"] = (None, None)
    field, inputs = _combined(data, keywords)
    return _filled(field, n, CLASSIC if classic else DINEOF, keywords, inputs=inputs)


@grouped
@checked(n=MODES_OR_SHARE)
def fill(
    data: Data,
    n: float | None = None,
    *,
    domain: Mask | bool = None,
    **keywords: Unpack[CombiningKeywords],
) -> FilledResult[Data]:
    """The most accurate fill: `dineof`, corrected by kriging, motion and lagged covariances.

    Every stage, scale and weight is chosen on held-out values. One image alone has no EOFs: it is
    kriged, and gives a `FilledImage`.

    Parameters
    ----------
    n : int or float, optional
        The most modes that the EOF stage may use, and the number of EOFs returned. Or a share of
        the variance, as for `dineof`.
    domain : bool or DataArray, optional
        Cells to fill from their neighbours even if they were never observed: True for all, or a
        boolean map. By default none, so that land stays empty, but all for a single image.
    {combining}
    {shared}
    {filling}

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> result = field["observed"].eof.fill()
    >>> errors = (result.filled - field["noisy"]).where(result.was_filled)
    >>> bool((abs(errors) < 1.96 * result.error).sum() / errors.count() > 0.9)
    True
    """
    record = with_one_sample(data, keywords["dim"])
    field, inputs = _combined(record, keywords, fewest=1)
    if field.layout.samples.size == 1:
        return cast(
            Any,
            FilledImage(
                inputs.image(field, domain, record is not data, one_seed(keywords["seed"]))
            ),
        )
    return _filled(field, n, FILL, keywords, domain, inputs)


@grouped
@checked(n=MODES_OR_SHARE)
def eofs(data: Data, n: float | None = None, **keywords: Unpack[FillKeywords]) -> Result[Data]:
    """EOFs of any field: by `pca` if it is complete, and by `dineof` if it has gaps that move.

    The data are read once, and the keywords are those of `dineof`.

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> field["truth"].eof.eofs(3).method, field["observed"].eof.eofs(3).method
    ('pca', 'dineof')
    """
    field = _loaded(data, keywords)
    if field.is_complete:
        return pca_of(load_field(data, keywords) if _has_directions(field) else field, n, keywords)
    return _filled(field, n, DINEOF, keywords)


def _filled(
    field: Field,
    n: float | None,
    recipe: Recipe,
    keywords: FillKeywords,
    domain: Any = None,
    inputs: Inputs | None = None,
) -> FilledResult:
    fit = fill_gaps(field, n, recipe, keywords, domain, inputs)
    if _has_directions(field):
        return DirectedResult(DirectedFit.of(fit, field))
    return FilledResult(fit)


def _has_directions(field: Field) -> bool:
    return any(part.direction for part in field.layout.parts)


def _combined(data: Any, keywords: CombiningKeywords, fewest: int = 2) -> tuple[Field, Inputs]:
    """The field with any sensors merged."""
    given = [name for name in ("background", "merge", "noise") if keywords.get(name) is not None]
    if not given:
        return _loaded(data, keywords, fewest), Inputs()
    data, inputs = Inputs.of(data, keywords)
    field = inputs.reported(_loaded(data, keywords, fewest))
    if _has_directions(field):
        raise ValueError(
            f"A direction cannot be filled with {given[0]}. Fill its components, as in "
            f"ds[['u', 'v']].eof.fill({given[0]}=...)."
        )
    return field, inputs


def _loaded(data: Any, keywords: FillKeywords, fewest: int = 2) -> Field:
    field = load_field(data, keywords, fewest, fills=True)
    if is_dict(data) and not keywords.get("season"):
        for name in (own for own in field.layout.names if field.data[own].size < data[own].size):
            text = (
                f"Only the times that all the fields share are analysed, and {name!r} has others. "
                "To fill those too, put the fields on the same times first, as with reindex."
            )
            warn(InputWarning(text))
    return field
