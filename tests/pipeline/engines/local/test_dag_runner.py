import apache_beam as beam
from apache_beam.options.pipeline_options import StandardOptions

from pipeline.engines.local.dag_runner import in_process_beam


def test_a_pipeline_without_options_gets_the_runner_that_downloads_nothing():
    """Fails when Beam stops reading the default that `in_process_beam` replaces."""
    before = StandardOptions.DEFAULT_RUNNER
    with in_process_beam():
        assert type(beam.Pipeline(argv=[]).runner).__name__ == "FnApiRunner"
    assert StandardOptions.DEFAULT_RUNNER == before != "FnApiRunner"
