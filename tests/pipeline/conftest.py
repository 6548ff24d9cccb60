import pytest

from tests.support.samples import SETTINGS, write_samples


@pytest.fixture(scope="session")
def samples(tmp_path_factory, texts):
    return write_samples(tmp_path_factory.mktemp("samples") / "corpus", texts)


@pytest.fixture(scope="session")
def build_samples(build, samples):
    """Builds from the samples, with every stage. The builds share a work folder, so most stages run only once."""

    def run(out, *settings, last_stage=None):
        return build(samples, out, *SETTINGS, f"work={samples.parent / 'work'}", *settings, last_stage=last_stage)

    return run
