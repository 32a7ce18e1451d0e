"""Ordinary Hugging Face habits that would let something exact out, or leave a cost off the label."""

import random
import shutil

import numpy as np
import pytest
import torch
import transformers
from trl import SFTConfig

import hushfit

from support import tiny_transformers as tiny

pytestmark = pytest.mark.filterwarnings("ignore::hushfit.training.PlanWarning")
ONE_STEP = {"max_steps": 1}


def held_out():
    return tiny.tokenized(tiny.reviews(20, seed=1))


def test_a_callbacks_hooks_see_no_record(make):
    seen = []

    class Watching(transformers.TrainerCallback):
        def on_train_begin(self, *_, model, **__):
            model.classifier.weight.register_hook(lambda _: seen.append("gradient"))
            model.classifier.register_forward_hook(lambda *_: seen.append("output"))

    trainer = make(ONE_STEP, callbacks=[Watching()])
    trainer.model.bert.register_forward_hook(lambda *_: seen.append("the model's own"))
    with pytest.warns(UserWarning, match="added hooks"):
        trainer.train()
    assert set(seen) == {"the model's own"}


@pytest.mark.parametrize(
    "keep",
    [
        lambda trainer, loss: trainer.metrics["loss"].append(loss.item()),
        lambda trainer, loss: setattr(trainer, "last", loss.detach()),
        lambda trainer, loss: trainer.total.add_(loss.detach()),
    ],
)
def test_a_loss_that_keeps_figures_is_refused(make, keep):
    class Keeping(hushfit.PrivateTrainer):
        def compute_loss(self, model, inputs, **options):
            keep(self, loss := super().compute_loss(model, inputs, **options))
            return loss

    trainer = make(ONE_STEP, cls=Keeping)
    trainer.metrics = {"loss": []}
    trainer.total = torch.zeros(())
    with pytest.raises(hushfit.InputError, match="keeps figures"):
        trainer.train()


def test_a_loss_may_set_itself_up_once(make):
    class Weighted(hushfit.PrivateTrainer):
        def compute_loss(self, model, inputs, **options):
            self.weight = torch.as_tensor(self.weight).to(model.device)
            return self.weight * super().compute_loss(model, inputs, **options)

    trainer = make(ONE_STEP, cls=Weighted)
    trainer.weight = 2.0
    assert trainer.train().global_step == 1


def test_exact_evaluation_needs_public_data_by_every_route(make):
    class Answering(hushfit.PrivateTrainer):
        def evaluate(self):
            return self.evaluation_loop(self.get_eval_dataloader(), "Evaluation").metrics

    with pytest.raises(hushfit.InputError, match="public_eval"):
        make(cls=Answering, eval_dataset=held_out())
    with pytest.raises(hushfit.InputError, match="public_eval"):
        Answering.evaluate(make(eval_dataset=held_out()))
    assert "eval_loss" in make(cls=Answering, eval_dataset=held_out(), public_eval=True).evaluate()


def test_one_unusable_record_doesnt_end_the_run(make):
    texts = [{"text": text} for text in tiny.reviews(100)["text"]]
    texts[10] = {"note": "good"}
    trainer = make(ONE_STEP, SFTConfig, model=tiny.llama(), train_dataset=texts, count=100)
    with pytest.warns(RuntimeWarning, match="count as zero"):
        assert trainer.train().global_step == 1


def test_the_default_generators_dont_count_the_records(make):
    class Augmenting(list):
        def __getitem__(self, place):
            torch.rand(1), np.random.rand(), random.random()
            return super().__getitem__(place) | {"person": f"person {place}"}

    def draws_after(count):
        data = Augmenting(tiny.tokenized(tiny.reviews(count)))
        make(ONE_STEP, train_dataset=data, unit="person", epsilon=1).train()
        return torch.rand(1).item(), np.random.rand(), random.random()

    assert draws_after(200) == draws_after(201)


def test_an_added_word_is_found_after_saving_and_loading(make, tmp_path):
    def reloaded(token):
        tokenizer = tiny.tokenizer()
        tokenizer.add_tokens([token])
        tokenizer.save_pretrained(tmp_path / "tokenizer")
        return transformers.AutoTokenizer.from_pretrained(tmp_path / "tokenizer")

    make(processing_class=reloaded("<tool_call>"))
    make(processing_class=reloaded("Zbigniew"), public_tokens=["Zbigniew"])
    with pytest.raises(hushfit.InputError, match="public_tokens"):
        make(processing_class=reloaded("Zbigniew"))


def test_a_word_that_is_added_late_isnt_released(make):
    trainer = make(ONE_STEP)
    trainer.processing_class.add_tokens(["Zbigniew"])
    with pytest.raises(hushfit.InputError, match="public_tokens"):
        trainer.train()
    trainer = make(ONE_STEP)
    trainer.train()
    trainer.processing_class.add_tokens(["Zbigniew"])
    with pytest.warns(UserWarning, match="without its tokenizer"):
        folder = trainer.save_model(audit=False)
    assert not any(b"Zbigniew" in path.read_bytes() for path in (folder / "release").iterdir())


def test_texts_that_were_split_need_a_unit(make):
    pieces = tiny.tokenized(tiny.reviews()).add_column("overflow_to_sample_mapping", [i // 2 for i in range(400)])
    with pytest.raises(hushfit.InputError, match="`unit`"):
        make(train_dataset=pieces)


def test_a_release_that_is_trained_further_counts_on_the_label(make):
    first = make(ONE_STEP, epsilon=2)
    first.train()
    folder = first.save_model(audit=False)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder / "release")
    second = make(ONE_STEP, epsilon=2, model=model)
    second.train()
    assert second.training.epsilon > 2.8


def test_part_of_the_training_set_isnt_public(make):
    data = tiny.tokenized(tiny.reviews())
    for part in (list(data), data.shuffle(0).select(range(50)), {"some": torch.utils.data.Subset(data, range(9, 40))}):
        with pytest.raises(hushfit.InputError, match="from the training set"):
            make(train_dataset=data, eval_dataset=part, public_eval=True)
    # Strangers, many of whom wrote the same short texts.
    trainer = make(train_dataset=data, eval_dataset=tiny.tokenized(tiny.reviews(seed=1)), public_eval=True)
    with pytest.raises(hushfit.InputError, match="from the training set"):
        trainer.predict(data.select(range(40)))


def test_chats_are_known_by_their_own_turns(make):
    def trainer(people, prompt, budget):
        def chat(person):
            turns = {"system": f"{prompt} " * 30, "user": f"the film was very {person}", "assistant": "good"}
            return {"messages": [{"role": role, "content": text} for role, text in turns.items()]}

        chats = list(map(chat, people))
        return make(ONE_STEP, SFTConfig, model=tiny.llama(), train_dataset=chats, budget=budget, epsilon=2)

    trainer(range(200), "plot", "first").train()
    trainer(range(200, 400), "plot", "strangers").check()
    with pytest.raises(hushfit.PolicyError, match="first"):
        trainer(range(200), "film", "again").check()


def test_two_runs_checkpoints_are_never_mixed(make, tmp_path):
    def trainer(folder, epsilon=1, **options):
        args = {"max_steps": 2, "eval_strategy": "steps", "eval_steps": 1, "save_strategy": "steps", "save_steps": 1}
        args |= {"load_best_model_at_end": True, "metric_for_best_model": "x", "output_dir": str(tmp_path / folder)}
        options |= {"eval_dataset": held_out(), "public_eval": True, "compute_metrics": lambda _: {"x": 1}}
        return make(args, epsilon=epsilon, count=None, **options)

    first = trainer("out")
    first.train()
    shutil.move(tmp_path / "out", tmp_path / "moved")
    trainer("out", epsilon=2).train()
    with pytest.raises(hushfit.InputError, match="another run's checkpoints"):
        trainer("out").train(tmp_path / "moved/checkpoint-2")
    resumed = trainer("moved")
    resumed.train(resume_from_checkpoint=True)
    assert torch.equal(resumed.model.classifier.weight, first.model.classifier.weight)

    shutil.copytree(tmp_path / "out/checkpoint-1", tmp_path / "moved/checkpoint-1", dirs_exist_ok=True)
    with pytest.raises(hushfit.InputError, match="overwritten"):
        trainer("moved").train(resume_from_checkpoint=True)
