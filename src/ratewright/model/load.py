"""`rw.load`: reading a saved model."""

from dataclasses import replace

from ratewright.core.errors import DataError
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.io.atomic_writes import PathLike
from ratewright.io.open_source import Data
from ratewright.model.model import Model
from ratewright.model.storage import load_model
from ratewright.model.training_data import ChangedDataError


def load(
    path: PathLike, data: Data | None = None, *, family: Family | None = None, link: Link | None = None
) -> Model:
    """Read a model that `Model.save` wrote.

    Parameters
    ----------
    path : str or Path
        The model file, from this or any earlier release.
    data : frame, dict of columns or path, optional
        The training data, which residuals, diagnostics and refits need. Predictions do not.
    family : Family, optional
        Your family, if the model was fitted with a subclass of `rw.Family`. The file holds no code.
    link : Link, optional
        Your link, if the model was fitted with a subclass of `rw.Link`.

    Returns
    -------
    Model
        The model as it was saved.

    Raises
    ------
    DataError
        If the file is damaged or from a later release, if `data` is not the training data, or if a needed
        `family` or `link` is absent or differs from that of the fit.

    Examples
    --------
    >>> model = rw.glm("claims ~ area", rw.datasets.motor(5_000), family="poisson")
    >>> model.save("model.json")
    >>> rw.load("model.json").aic == model.aic
    True
    """
    model = Model(*load_model(path, family, link))
    if data is None:
        return model
    model = replace(model, source=model.open_data(data))
    try:
        model.predict_chunks()
    except ChangedDataError as error:
        raise DataError(
            f"This is not the data that {path} was fitted on. {error.difference} Give the same rows, after "
            "any split or filter. New rows go to predict(), or to a report as its holdout."
        ) from None
    return model
