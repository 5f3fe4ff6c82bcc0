# The top-level names. Type checkers read this file, and lazy_loader imports from it on first use.

from . import datasets as datasets
from . import plot as plot
from .core.criteria import aic as aic
from .core.criteria import aicc as aicc
from .core.criteria import bic as bic
from .core.errors import ConvergenceError as ConvergenceError
from .core.errors import DataError as DataError
from .core.errors import FitWarning as FitWarning
from .core.errors import FormulaError as FormulaError
from .core.errors import IncomparableModelsError as IncomparableModelsError
from .core.errors import NoLikelihoodError as NoLikelihoodError
from .core.errors import OptionError as OptionError
from .core.errors import RatewrightError as RatewrightError
from .evaluation.classify import classify as classify
from .evaluation.comparison import compare as compare
from .evaluation.cross_validation import cross_validate as cross_validate
from .evaluation.diagnose import diagnose as diagnose
from .evaluation.dispersion import dispersion_test as dispersion_test
from .evaluation.optimism import optimism as optimism
from .evaluation.profile import profile as profile
from .evaluation.term_tests import add1 as add1
from .evaluation.term_tests import anova as anova
from .evaluation.term_tests import deviance_test as deviance_test
from .evaluation.term_tests import drop1 as drop1
from .evaluation.validate import validate as validate
from .families.base import Family as Family
from .families.counts import NegativeBinomial as NegativeBinomial
from .families.links import Link as Link
from .families.tweedie import Tweedie as Tweedie
from .io.file_reader import read as read
from .model.glm import glm as glm
from .model.load import load as load
from .model.model import Model as Model
from .optimize.control import Control as Control
from .penalties.specs import ElasticNet as ElasticNet
from .penalties.specs import GroupLasso as GroupLasso
from .penalties.specs import Lasso as Lasso
from .penalties.specs import Ridge as Ridge
from .project.run import run as run
from .reporting.report import report as report
from .resampling.holdout import split as split
from .search.automatic.auto import auto as auto
from .search.stepwise import step as step
from .tariff.tariff import Tariff as Tariff

__version__: str
