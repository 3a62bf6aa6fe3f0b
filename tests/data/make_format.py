"""Save results and their answers in the installed xeof's format, once for each new version.

From the project's root: `python -m tests.data.make_format KIND ...`, with kinds from
`support/kinds.py`.
"""

import json
import sys

import numpy as np

import xeof
from tests.support.fields import DATA
from tests.support.kinds import KINDS, data_of, result_of
from tests.support.members import answers, arrays
from tests.support.schema import schema

if __name__ == "__main__":
    version = result_of("pca").to_dataset().attrs["xeof_format_version"]
    folder, expected = DATA / f"format_{version}", {}
    folder.mkdir()
    for kind in sys.argv[1:] or KINDS:
        result_of(kind).to_netcdf(folder / f"{kind}.nc")
        result = xeof.open_result(folder / f"{kind}.nc")
        found = answers(result, *data_of(kind))
        expected |= {key: array.values for key, array in arrays(found, kind)}
        expected[f"{kind}:repr"] = repr(result)
    np.savez_compressed(folder / "answers.npz", **expected)
    (folder / "schema.json").write_text(json.dumps(schema(), indent=1, sort_keys=True) + "\n")
