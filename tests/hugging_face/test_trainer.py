"""The trainer's loop: what it learns, logs, saves and resumes."""

import json

import pytest
import torch
import transformers
from datasets import Dataset
from peft import LoraConfig, PeftModel
from transformers import EarlyStoppingCallback, TrainerCallback

import hushfit
from hushfit.ledger import Ledger
from hushfit.pytorch import terms

from support import tiny_transformers as tiny

pytestmark = pytest.mark.filterwarnings("ignore::hushfit.training.PlanWarning")


def held_out(count=1000):
    return tiny.tokenized(tiny.reviews(count, seed=1))


def nothing_was_charged():
    with Ledger.open() as ledger:
        return not ledger.budgets()


class Watcher(TrainerCallback):
    def __init__(self, crash_at=None):
        self.rates = []
        self.events = []
        self.crash_at = crash_at

    def on_step_begin(self, args, state, control, optimizer, train_dataloader, **_):
        assert train_dataloader is None
        if state.global_step == self.crash_at:
            self.crash_at = None
            raise KeyboardInterrupt
        self.rates.append(optimizer.param_groups[0]["lr"])

    def on_optimizer_step(self, *_, **__):
        self.events.append("step")

    def on_epoch_end(self, *_, **__):
        self.events.append("epoch")


def test_it_learns_logs_only_noisy_figures_and_its_release_opens(make, tmp_path):
    args = {"max_steps": 30, "logging_steps": 15, "eval_strategy": "steps", "per_device_eval_batch_size": 500}
    model = tiny.bert(initializer_range=0.2)
    trainer = make(args, model=model, train_dataset=tiny.tokenized(tiny.reviews(1000)), eval_dataset=held_out())
    assert nothing_was_charged()
    output = trainer.train()
    assert trainer.training.slow_layers == {}
    assert trainer.evaluate()["eval_accuracy"] > 0.85
    assert output.global_step == 30 and 0 <= output.training_loss < 1

    noisy = {name + end for name in ("loss", "train_loss", "eval_loss", "eval_accuracy") for end in ("", "_margin")}
    logged = {name for entry in trainer.state.log_history for name in entry}
    assert logged == noisy | {"clip", "learning_rate", "epoch", "step"}
    assert trainer.state.total_flos == trainer.state.num_input_tokens_seen == 0

    folder = trainer.save_model()
    hushfit.verify_run(folder)
    label = hushfit.load(folder).label
    assert label.epsilon == 8 and {stage.name: stage.share for stage in label.stages}["evaluation"] == 0.05
    classify = transformers.pipeline("text-classification", str(folder / "release"))
    assert [each["label"] for each in classify(["the plot was good good good", "the film was bad bad bad"])] == [
        "LABEL_1",
        "LABEL_0",
    ]


def test_steps_and_epochs_follow_the_noisy_count(make, monkeypatch):
    monkeypatch.setattr(terms, "count_of", lambda *_: 300.0)
    watcher = Watcher()
    trainer = make({"max_steps": -1, "num_train_epochs": 2, "learning_rate": 0.06}, callbacks=[watcher], count=None)
    trainer.train()
    assert watcher.events == (["step"] * 3 + ["epoch"]) * 2
    assert watcher.rates == pytest.approx([0.06, 0.05, 0.04, 0.03, 0.02, 0.01])
    assert trainer.state.epoch == 2


def test_accumulation_makes_one_larger_sample(make):
    trainer = make({"per_device_train_batch_size": 25, "gradient_accumulation_steps": 4}, count=400)
    trainer.train()
    assert trainer.training.plan.divisor == 100


def test_the_seed_fixes_the_start_but_not_the_run(make):
    starts, ends = [], []
    for name in "ab":
        trainer = make({"seed": 1, "max_steps": 1}, model=None, model_init=tiny.bert, budget=name, distinct=True)
        starts.append(trainer.model.classifier.weight.detach().clone())
        trainer.train()
        ends.append(trainer.model.classifier.weight.grad)
    assert torch.equal(*starts) and not torch.allclose(*ends)


def test_a_crashed_run_resumes_for_nothing(make, tmp_path):
    args = {"max_steps": 6, "learning_rate": 0.06, "save_strategy": "steps", "save_steps": 2, "save_total_limit": 1}
    args |= {"logging_steps": 1}
    with pytest.raises(KeyboardInterrupt):
        make(args, callbacks=[Watcher(crash_at=2)], eval_dataset=held_out(50), count=None).train()
    with pytest.raises(hushfit.InputError, match="resume_from_checkpoint=True"):
        make(args, count=None).train()

    watcher = Watcher()
    trainer = make(args, callbacks=[watcher], eval_dataset=held_out(50), count=None)
    trainer.train(resume_from_checkpoint=True)
    assert watcher.rates == pytest.approx([0.04, 0.03, 0.02, 0.01])
    assert [each.name for each in (tmp_path / "out").iterdir()] == ["checkpoint-6"]
    state = json.loads((tmp_path / "out/checkpoint-6/trainer_state.json").read_text())
    assert [entry["step"] for entry in state["log_history"]] == [1, 2, 3, 4, 5, 6]
    with pytest.raises(hushfit.InputError, match="run is over"):
        trainer.train()


def test_a_crash_before_the_first_save_loses_no_charge(make):
    args = {"save_strategy": "steps"}
    with pytest.raises(KeyboardInterrupt):
        make(args, callbacks=[Watcher(crash_at=1)], bands=1, count=None).train()
    assert make(args, bands=1, count=None).train(resume_from_checkpoint=True).global_step == 3


def test_an_interrupted_trainer_goes_on(make):
    trainer = make(callbacks=[Watcher(crash_at=2)])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()
    assert trainer.train().global_step == 4


def test_public_data_gets_exact_metrics_early_stopping_and_the_best_model(make):
    scores = iter([0, 0.1, 0.5, 0.4, 0.0])  # The first goes to the trial before the charge.
    weights = []

    def metrics(predictions):
        weights.append(trainer.model.classifier.weight.detach().clone())
        return {"score": next(scores), "rows": len(predictions.label_ids)}

    args = {"max_steps": 9, "eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 5}
    args |= {"load_best_model_at_end": True, "metric_for_best_model": "score", "bf16": True}
    options = {"compute_metrics": metrics, "public_eval": True, "callbacks": [EarlyStoppingCallback(1)]}
    trainer = make(args, eval_dataset=held_out(10), **options)
    assert trainer.train().global_step == 3
    assert torch.equal(trainer.model.classifier.weight, weights[2]) and not torch.equal(weights[2], weights[3])
    assert trainer.predict(held_out(7)).metrics["test_rows"] == 7
    assert trainer.training.slow_layers == {}
    with pytest.raises(hushfit.InputError, match="training set isn't public"):
        trainer.evaluate(trainer.train_dataset)


def test_the_best_model_by_a_noisy_metric_keeps_its_own_figures(make):
    args = {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}
    args |= {"load_best_model_at_end": True, "metric_for_best_model": "a_early", "per_device_eval_batch_size": 500}
    metrics = {"early": lambda *_: torch.tensor(float(trainer.state.global_step < 3))}
    trainer = make(args, eval_dataset={"a": held_out(), "b": held_out(5)}, record_metrics=metrics, eval_share=0.3)
    trainer.train()
    figures = trainer.evaluate()
    assert trainer.state.best_global_step == 2 and figures["eval_a_early"] > 0.9
    assert not any(name.startswith("eval_b") for name in figures)


def test_adapters_train_under_bf16_with_checkpointing_and_open_in_peft(make, tmp_path):
    tiny.llama().save_pretrained(tmp_path / "base")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    trainer = make(
        {"bf16": True, "activation_checkpointing": True, "neftune_noise_alpha": 5},
        model=model,
        train_dataset=tiny.tokenized(tiny.reviews()).remove_columns("label"),
        data_collator=transformers.DataCollatorForLanguageModeling(tiny.tokenizer(), mlm=False),
        peft_config=LoraConfig(r=2, task_type="CAUSAL_LM"),
    )
    trainer.train()
    assert trainer.training.slow_layers == {} and model.is_activation_checkpointing
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    ids = torch.tensor([[4, 5, 6]])
    before = base(ids).logits
    opened = PeftModel.from_pretrained(base, trainer.save_model(tmp_path / "run") / "release")
    assert torch.allclose(opened(ids).logits, trainer.model.eval()(ids).logits, atol=1e-6)
    assert not torch.allclose(opened(ids).logits, before, atol=1e-4)


def _texts(**columns):
    data = tiny.tokenized(tiny.reviews(200)).remove_columns("label").to_dict()
    return Dataset.from_dict(data | {name: list(map(of, data["input_ids"])) for name, of in columns.items()})


def _masked():
    collator = transformers.DataCollatorForLanguageModeling(tiny.tokenizer())
    return {"model": tiny.bert("MaskedLM"), "train_dataset": _texts(), "data_collator": collator}


def _tagging():
    collator = transformers.DataCollatorForTokenClassification(tiny.tokenizer())
    data = _texts(labels=lambda ids: [token % 2 for token in ids])
    return {"model": tiny.bert("TokenClassification"), "train_dataset": data, "data_collator": collator}


def _seq2seq():
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, **tiny.TOKENS))
    collator = transformers.DataCollatorForSeq2Seq(tiny.tokenizer(), model=model)
    return {"model": model, "train_dataset": _texts(labels=lambda ids: ids[4:]), "data_collator": collator}


def _images(model):
    images = [{"pixel_values": torch.randn(3, 8, 8), "label": index % 2, "file": "a.png"} for index in range(200)]
    return {"model": model, "train_dataset": images, "processing_class": None}


def _vit():
    config = transformers.ViTConfig(**tiny.SIZES, image_size=8, patch_size=4)
    return _images(transformers.ViTForImageClassification(config))


def _pretrained_resnet():
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    model = transformers.ResNetForImageClassification(config)
    model(torch.randn(4, 3, 8, 8))  # It leaves running statistics.
    return _images(model)


@pytest.mark.parametrize("task", [_masked, _tagging, _seq2seq, _vit, _pretrained_resnet])
def test_each_kind_of_model_takes_the_fast_path(make, task):
    options = task()
    trainer = make({"max_steps": 1}, eval_dataset=options["train_dataset"], **options)
    trainer.train()
    assert trainer.training.slow_layers.keys() <= {"vit.embeddings.cls_token", "vit.embeddings.position_embeddings"}
    assert trainer.training.score_names == ["loss", "accuracy"]


def test_label_smoothing_and_a_custom_loss_take_the_fast_path(make):
    def summed(outputs, labels, num_items_in_batch):
        return torch.nn.functional.cross_entropy(outputs.logits[0], labels[0], reduction="sum") / num_items_in_batch

    smoothed = make({"label_smoothing_factor": 0.1, "max_steps": 1}, epsilon=1)
    custom = make({"max_steps": 1}, compute_loss_func=summed, epsilon=1, **_tagging())
    batch = custom.data_collator([custom.train_dataset[0]])
    model = custom.model.eval()
    assert torch.allclose(custom.compute_loss(model, batch, num_items_in_batch=999), model(**batch).loss)
    for trainer in (smoothed, custom):
        trainer.train()
        assert trainer.training.slow_layers == {}


class Logging(hushfit.PrivateTrainer):
    def compute_loss(self, model, inputs, **options):
        loss = super().compute_loss(model, inputs, **options)
        self.log({"exact": loss.item()})
        return loss


class Stepping(hushfit.PrivateTrainer):
    def training_step(self, *_):
        pass


def _with_a_name():
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["Zbigniew"])
    return tokenizer


def _own_scheduler():
    model = tiny.bert()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return {"model": model, "optimizers": (optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (lambda: {"train_dataset": tiny.reviews().to_iterable_dataset()}, "from_generator"),
        (lambda: {"train_dataset": tiny.reviews().remove_columns("label")}, "Tokenize it first"),
        (lambda: {"train_dataset": _texts(seq_lengths=lambda _: [3])}, "packed"),
        (lambda: {"data_collator": transformers.DataCollatorWithFlattening()}, "pads each text"),
        (lambda: {"eval_dataset": held_out(5), "compute_metrics": len}, "record_metrics"),
        (lambda: {"eval_dataset": held_out(5), "unit": list(range(400))}, "Name a field"),
        (lambda: {"eval_dataset": held_out(5), "args": {"metric_for_best_model": "f1"}}, "eval_accuracy"),
        (lambda: {"processing_class": _with_a_name()}, "public_tokens"),
        (lambda: {"args": {"max_steps": -1}, **_own_scheduler()}, "max_steps"),
        (lambda: {"args": {"lr_scheduler_kwargs": {"typo": 1}}}, "lr_scheduler_kwargs"),
        (lambda: {"args": {"max_grad_norm": 0.3}, "clip": "auto"}, "Give one of them"),
        (lambda: {"args": {"resume_from_checkpoint": "nowhere"}}, "holds no checkpoint"),
        (lambda: {"cls": Logging}, "Take `log` out"),
        (lambda: {"cls": Stepping}, "Override `compute_loss`"),
    ],
)
def test_it_refuses_before_the_charge(make, options, remedy):
    with pytest.raises(hushfit.InputError, match=remedy) as refusal:
        make(**options()).train()
    assert nothing_was_charged() and "Zbigniew" not in str(refusal.value)


def test_what_was_refused_works_after_its_remedy(make):
    stream = tiny.tokenized(tiny.reviews()).to_iterable_dataset()
    watcher = Watcher()
    options = {"processing_class": _with_a_name(), "public_tokens": ["Zbigniew"], "callbacks": [watcher]}
    make(train_dataset=list(stream), **options, **_own_scheduler()).train()
    assert watcher.rates == [0.1, 0.05, 0.025, 0.0125]


@pytest.mark.parametrize("call", ["push_to_hub", "create_model_card", "hyperparameter_search", "evaluate", "predict"])
def test_exact_or_outbound_methods_are_refused(make, call):
    with pytest.raises(hushfit.InputError):
        getattr(make(), call)(held_out(5))
