"""The command line and Python take their options from the same groups."""

import inspect
import typing

import pytest
import typer

import hushfit
from hushfit import options
from hushfit.cli.main import app
from hushfit.data import Scope
from hushfit.errors import OptionError
from hushfit.federated.protocol.terms import SitePolicy
from hushfit.io.table import ReadOptions
from hushfit.net.channel import PATIENCE
from hushfit.system.option_groups import filled, members_of
from hushfit.tabular.training.spec import TableOptions

# Each command's function, and the flags that are its own or have another name in Python.
COMMANDS = {
    "train": ("train", "--dry-run --explore --no-audit"),
    "curve": ("curve", "--epsilon"),
    "evaluate": ("evaluate", "--dry-run"),
    "stats": ("stats.quantile", "--k --per --per-bounds --positive --q"),
    "audit": ("audit_run", ""),
    "explain": ("explain", "--identity"),
    "mask": ("mask", "--propose --no-names"),
    "psi": ("psi", "--id --kind --sum --abandon --bounds --decimal --delta --epsilon --holder --plot --unit --where"),
    "psi --sum": ("psi_sum", "--id --kind --sum --learner --max-partner-ids --size-only"),
    "federate simulate": ("federate.simulate", "--no-audit"),
    "federate join": ("federate.join", ""),
    "federate train": ("federate.train", "--dry-run"),  # Its dry run is another function, and needs no --out.
    "vertical train": ("vertical.train", ""),
    "vertical simulate": ("vertical.simulate", "--explore"),
    "vertical score": ("vertical.score", "--out"),
    "enclave policy stats": ("enclaves.stats_policy", "--owner --out --recipient"),
}
ONLY_IN_PYTHON = {"progress", "audit", "names", "epsilons", "kinds", "receive", "recipients", "keep_table"}


def _function(path):
    found = hushfit
    for name in path.split("."):
        found = getattr(found, name)
    return found


def _commands(command, words=()):
    yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, (*words, name))


@pytest.fixture(scope="module")
def commands():
    return dict(_commands(typer.main.get_command(app)))


def test_type_checkers_and_help_see_epsilon():
    (group,) = typing.get_args(typing.get_type_hints(hushfit.train)["options"])
    assert typing.get_type_hints(group)["epsilon"] is float
    assert inspect.signature(hushfit.train).parameters["epsilon"].default == 1.0


def test_no_public_function_takes_keywords_of_any_name():
    homes = [hushfit, hushfit.federate, hushfit.enclaves, hushfit.stats, hushfit.vertical, hushfit.redact]
    public = [getattr(home, name) for home in homes for name in home.__all__]
    functions = [each for each in public if inspect.isfunction(each)]
    for owner in filter(inspect.isclass, public):
        functions += [each for name, each in vars(owner).items() if name == "__init__" or name[0] != "_"]
    rests = {
        function.__qualname__: parameter.annotation
        for function in filter(inspect.isfunction, functions)
        for parameter in inspect.signature(inspect.unwrap(function)).parameters.values()
        if parameter.kind is parameter.VAR_KEYWORD
    }
    assert len(rests) > 30
    assert [name for name, annotation in rests.items() if typing.get_origin(annotation) is not typing.Unpack] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_and_its_function_agree(commands, name):
    path, own = COMMANDS[name]
    parameters = inspect.signature(_function(path)).parameters
    flags = {
        each.opts[0].removeprefix("--").replace("-", "_"): each
        for each in commands[name.partition(" --")[0]].params
        if each.param_type_name == "option" and each.opts[0] not in ("--json", "--config", *own.split())
    }
    keywords = {keyword for keyword, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    assert flags.keys() <= parameters.keys()
    assert keywords - ONLY_IN_PYTHON <= flags.keys()
    for keyword, flag in flags.items():
        default = parameters[keyword].default
        if default is inspect.Parameter.empty:
            assert flag.required or (keyword == "out" and "--dry-run" in own), keyword
        elif not flag.required and not ("job" in flags and flag.default is None):  # Then Python or the file has it.
            assert flag.default == (None if default == () else default), keyword


def test_the_objects_that_take_a_group_have_its_defaults():
    assert vars(ReadOptions()) == filled(options.ReadingOptions, {})
    assert vars(SitePolicy()).items() >= filled(options.SitePolicyOptions, {}).items()
    assert vars(Scope()).items() <= filled(options.TrainOptions, {}).items()
    assert members_of(options.PartnerOptions)["patience"].option.default == PATIENCE


def test_the_text_by_which_a_hub_knows_its_unfinished_run_stays_the_same():
    stored = ["target", "epsilon", "delta", "task", "drop", "keep", "categorical", "prefix", "schema"]
    assert [name for name in vars(TableOptions(target="y")) if name in stored] == stored


def test_a_wrong_or_missing_keyword_is_refused_before_anything_is_read():
    with pytest.raises(OptionError, match=r"train\(\) has no option `epsilom`. Did you mean `epsilon`\?"):
        hushfit.train("absent.csv", "y", epsilom=1)
    with pytest.raises(TypeError, match=r"count\(\) needs `epsilon=`"):
        hushfit.stats.count("absent.csv")
    with pytest.raises(hushfit.InputError, match=r"no option `budget`\. Each site chooses its own"):
        hushfit.federate.train("hub", "y", out="run", budget="visits")


def test_help_describes_an_argument_once():
    train = typer.main.get_command(app).commands["train"]
    assert train.get_help(train.context_class(train)).count("A file, a folder") == 1


def test_no_help_shows_an_escaped_bracket(commands):
    pages = [command.get_help(command.context_class(command)) for command in commands.values()]
    assert "[required]" in "".join(pages)
    assert [page for page in pages if "\\[" in page] == []
