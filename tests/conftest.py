import gc
import os
import shutil
import tempfile

import hypothesis
import pytest

# Before JAX starts: four devices, and nothing read from or written to the user's own caches. The workers share one.
_IS_WORKER = "PYTEST_XDIST_WORKER" in os.environ
_HOME = os.environ["XDG_CACHE_HOME"] if _IS_WORKER else tempfile.mkdtemp(prefix="upr-tests-")
_QUICK_COMPILER = (
    "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes --xla_cpu_parallel_codegen_split_count=1"
)
_LONGEST_FIRST = ["test_audit", "test_training", "test_hosts", "test_stored", "test_examples", "test_photos"]
os.environ.update(
    JAX_NUM_CPU_DEVICES="4",
    XDG_CACHE_HOME=_HOME,
    TFDS_DATA_DIR=os.path.join(_HOME, "tfds"),
    HF_HUB_OFFLINE="1",
)
gc.set_threshold(200_000)  # As in the command.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--accelerator", action="store_true", help="run on the GPU or TPU, and not on four CPU devices")
    parser.addoption("--require-hosts", action="store_true", help="fail, and do not skip, without a network namespace")


def pytest_configure(config):
    config.addinivalue_line("markers", "cpu: needs the CPU, or its four devices")
    config.addinivalue_line("markers", "pictures: its runs draw their batch and their curves")
    if not config.getoption("accelerator"):
        os.environ["JAX_PLATFORMS"] = "cpu"
        # Programs here are small and run briefly, so compiling them is most of the time.
        os.environ.setdefault("XLA_FLAGS", _QUICK_COMPILER)
        return
    # Several processes share the device, and the tolerances are those of true float32.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_DEFAULT_MATMUL_PRECISION="highest")
    from upr import runtime

    if runtime.on_cpu():
        raise pytest.UsageError("JAX sees no accelerator; install the cuda or tpu extra, or leave out --accelerator.")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*_LONGEST_FIRST, item.path.stem].index(item.path.stem))


def pytest_runtest_setup(item):
    if item.config.getoption("accelerator") and item.get_closest_marker("cpu"):
        pytest.skip("It needs the CPU.")


def pytest_unconfigure():
    if not _IS_WORKER:
        shutil.rmtree(_HOME, ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def _configured():
    from upr import runtime

    runtime.configure()


@pytest.fixture(autouse=True)
def _pictures_on_request(request, monkeypatch):
    """They take seconds of each toy run. Shared fixtures and other processes always draw them."""
    if not request.node.get_closest_marker("pictures"):
        monkeypatch.setattr("upr.training.plots.draw_batch", lambda *_: None)
        monkeypatch.setattr("upr.training.plots.draw_curves", lambda *_: None)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """Overrides that name small arrays of three colours, and a pool of noise."""
    from tests import toys

    return toys.write_arrays(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def trained(toy, tmp_path_factory):
    """The folder of a finished dustbin run. Tests that change it take `copied`."""
    import upr
    from tests import toys

    folder = tmp_path_factory.mktemp("trained")
    upr.train(toys.config(toy), folder)
    return folder


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    """Overrides for `photos` with a small DINOv2 of random weights."""
    import safetensors.numpy

    from tests import toys
    from tests.seeded_tensors import seeded_tensors

    path = tmp_path_factory.mktemp("vit") / "model.safetensors"
    safetensors.numpy.save_file(seeded_tensors(toys.BACKBONES["dinov2_small"]["shapes"]), path)
    return {"model.weights": path, "model.width": 1 / 3, "model.options": {"depth": 2}, "data.size": 42}


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "copied")


@pytest.fixture
def refused(capsys):
    """Runs the command, checks that it fails with one line, and returns that line."""
    from upr.main import main

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run
