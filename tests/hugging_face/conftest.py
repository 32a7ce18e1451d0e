import pytest
from transformers import TrainingArguments

import hushfit

from support import tiny_transformers as tiny


@pytest.fixture
def make(tmp_path):
    """Makes a trainer that classifies reviews, unless told otherwise. `args` are fields of `kind`."""

    def trainer(args=None, kind=TrainingArguments, cls=None, **options):
        fields = {
            "output_dir": str(tmp_path / "out"),
            "per_device_train_batch_size": 100,
            "max_steps": 4,
            "learning_rate": 0.02,
            "save_strategy": "no",
            "disable_tqdm": True,
            "use_cpu": True,
            "bf16": False,
        }
        usual = {"model": tiny.bert, "train_dataset": lambda: tiny.tokenized(tiny.reviews())}
        usual |= {"processing_class": tiny.tokenizer}
        made = {name: build() for name, build in usual.items() if name not in options}
        terms = {"epsilon": 8, "budget": "reviews"}
        if "train_dataset" in made:  # With their count declared, the tests share calibrated plans.
            terms["count"] = 400
        return (cls or hushfit.PrivateTrainer)(args=kind(**fields | (args or {})), **made | terms | options)

    return trainer
