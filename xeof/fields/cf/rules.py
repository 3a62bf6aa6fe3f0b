"""How producers name and describe things. Patterns match whole, and without regard to case.

The sources are the CF conventions, GHRSST's GDS 2, and the files of the products that are named.
"""

import math
import re
from typing import NamedTuple


class Marks(NamedTuple):
    """What marks a variable as being of one kind. Attributes come before its name."""

    criteria: tuple[str, ...]
    """Keys of cf-xarray's `coordinate_criteria`, which has the marks that CF lays down."""
    attrs: dict[str, str]
    name: str


# Coordinates

_POINT = r"(_(rho|psi|[tuvcm])|c|cell|vertex|edge)?"
"""The place on a staggered grid or a mesh."""
MARKS = {
    "time": Marks(
        ("time",),
        {"units": r"\w+ since .*|(day|month) as .*"},
        r"t|(\w+_)?(time|date)s?(_?\d+|_counter|_?step)?|datetime|(day|month|year)s?|samples?",
    ),
    "latitude": Marks(
        ("latitude",),
        {"units": r"deg(rees?)?[_ ]?n(orth)?"},
        rf"(nav_|geo|[xtuc])?lat(itude)?s?{_POINT}|gphi[tuvf]",
    ),
    "longitude": Marks(
        ("longitude",),
        {"units": r"deg(rees?)?[_ ]?e(ast)?"},
        rf"(nav_|geo|[xtuc])?lon(g|gitude)?s?{_POINT}|glam[tuvf]",
    ),
    "vertical": Marks(
        ("Z", "vertical"),
        {"units": r"h?pa|[md]bar|mb|millibars?"},
        r"z|z_?[tl]|[opz]?lev(el)?s?\d*|(depth|height|isobaric)\w*|alt(itude)?|st_ocean"
        r"|pres(s|sure|nivs)?(_?levels?)?",
    ),
    "projected": Marks(("X", "Y"), {"units": r"k?m|(kilo)?met(er|re)s?"}, r"(?!)"),
    "area": Marks(
        (),
        {"standard_name": "cell_area"},
        r"(cell_?|grid_?|t)?area(_?t|cell[ao]?|triangle)?|e1e2t|art1",
    ),
    "thickness": Marks(
        (), {"standard_name": "cell_thickness"}, r"thkcello|e3t(_0|_1d)?|dz[ts]?|drf"
    ),
    "volume": Marks((), {"standard_name": "ocean_volume"}, r"volcello|cell_volume"),
}
GEOMETRY = ("latitude", "longitude", "area", "thickness", "volume")
"""The kinds that describe a grid, even where a file lists them as data."""
AREA_FACTORS = {("e1t", "e2t"): 1, ("pm", "pn"): -1}
"""Pairs whose product, to this power, is the area of a cell: NEMO's and ROMS's."""
LARGEST_DEGREES = {"latitude": 90.001, "longitude": 720}
LENGTHS = MARKS["projected"].attrs["units"]
RADIANS = r"rad(ians?)?"
IN_RADIANS = r"l(at|on)(cell|vertex|edge)"
"""MPAS's names, whose units older files leave out."""
UNORDERED = re.compile(r"samples?|members?|ensemble|realizations?|number|stations?|runs?", re.I)
"""Dimensions whose neighbouring labels say nothing about each other."""
VERSIONS = "expver"
"""ERA5's dimension, under one label of which each time lies."""

# Dates

CALENDARS = {
    r"thirty_day_months|360(_?d(ays?)?|\.0 days in every year)?": "360_day",
    r"(gregorian_)?no_?leap|365(_?d(ays?)?|\.0 days in every year)?": "noleap",
    r"all_?leap|366(_?d(ays?)?)?": "all_leap",
    r"gregorian_proleptic|proleptic|iso8601": "proleptic_gregorian",
    r"utc|none|no_calendar|": "standard",
}
DATE_NAMES = r"\w*(date|time)\w*|(yyyy|ym)\w*|(day|month|year)s?|yr"
"""Numbers are read as dates only under such a name, or with attributes that say so."""
OTHER_DATES = r".*(end|written|init|ref|creat|updat|base).*"
"""Those that date a sample only where nothing else does."""
DATE_PARTS = (r"years?|yr|yyyy", r"months?|mon|mm", r"days?|dd", r"hours?|hr|hh")
DATE_DIGITS = (r"([12]\d\d\d)(\d\d)", r"(\d{4})(\d\d)(\d\d)(?:[T_]?(\d\d)(\d\d)?(\d\d)?Z?)?")
"""YYYYMM, and YYYYMMDD with any time of day."""
EARLY_DIGITS = r"(\d{1,3})(\d\d)(\d\d)"
"""The `date` of a model's first centuries. Under another name, it may be a count of days."""
DATE_TEXT = r"(\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[T_ ](\d\d?)(?::(\d\d)(?::(\d\d))?)?.*)?)?"
LIKELY_YEARS = (1700, 2500)
"""A time with no units counts years if it lies between these."""
COVERAGE = ("time_coverage_start", "time_coverage_end")
CHECKED = "stamps_checked"
"""In the encoding of a time that has been compared with its bounds."""

# Variables

BOUNDS_ATTRS = ("bounds", "climatology")
COMPANION_ATTRS = (*BOUNDS_ATTRS, "grid_mapping", "cell_measures", "formula_terms")
BOUNDS_NAMES = r"\w+_(bnds|bounds?|vertices)|(bounds|vertices)_\w+"
NOT_DATA = BOUNDS_NAMES + (
    r"|(\w+_)?mask|palette|qual(ity)?_\w+|\w+_(qc|flags?|dtime|quality_control)|sses_\w+"
    r"|(wetdry_)?mask_\w+|wet(_(nodes|cells)\w*)?"
)
BOOKKEEPING = (
    r"dates?|times?|counts?|n(um)?_?obs\w*|analysis_error"
    r"|(\w+_)?number_of_(obs|pixel|sample|station|measurement|retrieval)\w*"
)
BOOKKEEPING_SERIES = (
    r"(\w+_)?(date|time)s?|date(sec|_\w+)|(year|month|day|hour|minute|week)s?|yr|yyyy\w*|doy"
    r"|day_?of_?year|\w+_counts?|(\w+_)?i?(time)?step|iter(ation)?|record|index|itime2?"
    r"|n[ds]cur|nsteph?|m[cds](date|sec|cur)|average_(dt|t[12])"
)
"""Dates and counters, as fields and as bare series. Only where there is no other is one data."""
CHOSEN = "chosen_field"
"""In the encoding of a variable that the user has named, and that is a field in any case."""
MODIFIED = r"(\S+\s+)?(detection_minimum|number_of_observations|status_flag|quality_flag)" + (
    r"|\S+\s+standard_error"
)
"""Standard names of variables that describe another."""
COMPONENTS = (
    r"eastward|zonal|east|(?<![a-z])x(?![a-z])",
    r"northward|meridional|north|(?<![a-z])y(?![a-z])",
)
LETTERS = r"^[uv]|[uv]$|(?<=_)[uv](?=_)|(?<=^tau)[xyuv](?=o?$)"
"""Where a short name, such as u10, says which component it is."""
TURNS = {r"(arc_?|angular_)?deg(rees?)?([_ ]?(t|true|m|magnetic))?|°t?": 360.0, RADIANS: math.tau}
"""The units of angles, and a full turn in each."""
BEARINGS = r"deg(rees?)?[_ ]?(t|true|magnetic)|°t"
"""Units that only a direction has."""
DIRECTIONS = (
    r"\w+_direction(_at_\w+)?|direction_of_\w+|\w+_azimuth_angle"
    r"|platform_(course|orientation|yaw(_angle)?)"
)
"""The standard names of directions, which are in degrees unless they say otherwise."""
DIRECTION_NAMES = (
    r"(?!.*(spread|width|error|uncert|std|dev|var|diff|shear|bias))"
    r"(.*(direction|heading|bearing|azimuth)(?!al).*|\w*dir(_?\d+m?|_\w+)?|mwd|wd|dd|drct)"
)
"""Names and long names that make a direction of an angle that has no standard name."""
STALE_ATTRS = (
    *("valid_min", "valid_max", "valid_range", "actual_range"),
    *("flag_values", "flag_meanings"),
)
"""Limits that new values may pass, which would make netCDF4 mask them, and codes that are gone."""
DERIVED = {"source": "derived by xeof"}
"""Marks a coordinate that holds what only the whole Dataset could say, such as its bounds."""

# Values and their quality

MADE_UP_DIGITS = r"9+8?|8{3,}"
"""The leading digits of numbers that people choose to mean no data, such as -99.9 and 9998."""
QUALITY_NAMES = r"(qc|qual(ity)?)_{name}|{name}_(qc|qc_agg|quality(_control|_flags?)?|flags?)"
"""Besides its `ancillary_variables`, these hold the quality of the variable `name`."""
GRADES_ALL = r"(\w+_)?quality_level"
UNGRADED = (
    r"wind_speed|sea_ice_fraction|aerosol_\w+|\w+_zenith_angle|surface_solar_irradiance"
    r"|water_vapor|cloud_liquid_water|rain_rate"
)
"""Fields of a GHRSST file that its `quality_level` is not about."""
BAD = (
    r"(\d+_)?((probably_|potentially_correctable_)?bad(_\w+)?|no_?data|not_?processed|unusable"
    r"|(missing|invalid)(_data|_values?)?|fail(ed|ure)?|rejected|invalid_due_\w+"
    r"|(quality|data|value)_(is_)?(bad|missing))"
)
"""The `flag_meanings` of values that are not to be used."""
BAD_LEVELS = {
    ("name", GRADES_ALL): (0, 1),
    ("name", r"qual_sst\w*"): (3, 4),
    ("conventions", r"(argo|oceansites) reference table 2"): (3, 4, 9),
}
"""For scales that files do not always spell out: GHRSST's, NASA's, and that of floats and buoys."""
