"""Tasks: each turns files into batches, and a model's outputs into answers."""

from funcnet.tasks.arrays.task import ArrayTask
from funcnet.tasks.core.task import Task
from funcnet.tasks.forecast.task import ForecastTask
from funcnet.tasks.images.task import ImageTask
from funcnet.tasks.language_model.task import LanguageModel
from funcnet.tasks.seq2seq.task import Seq2Seq
from funcnet.tasks.table.task import TableTask
from funcnet.tasks.tagging.task import Tagging
from funcnet.tasks.text_classification.task import TextClassification

TASKS: dict[str, type[Task]] = {
    "language_model": LanguageModel,
    "table": TableTask,
    "arrays": ArrayTask,
    "image_classification": ImageTask,
    "forecast": ForecastTask,
    "text_classification": TextClassification,
    "tagging": Tagging,
    "seq2seq": Seq2Seq,
}
