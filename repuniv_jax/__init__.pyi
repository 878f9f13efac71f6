from . import figures as figures
from . import groups as groups
from . import stats as stats
from . import study as study
from . import subleq as subleq
from ._api import compare as compare
from ._api import initialize as initialize
from ._api import run_analysis as run_analysis
from ._api import run_sweep as run_sweep
from ._api import train as train
from ._core.errors import InputError as InputError
from ._core.numerics import cross_entropy as cross_entropy
from ._core.task import Data as Data
from ._core.task import Measure as Measure
from ._core.task import Measures as Measures
from ._core.task import Params as Params
from ._core.task import Task as Task
from ._device.mapping import map_runs as map_runs
from ._report.compared import Compared as Compared
from ._results import Results as Results
from ._results import load as load
from ._saved import Runs as Runs
from ._similarity.aligning import Aligned as Aligned
from ._similarity.aligning import align as align

__version__: str
