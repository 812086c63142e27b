import pytest
from apache_beam.options import pipeline_options as beam

from pipeline.engines.local_beam import local_beam


def changed_options(flags):
    options = beam.PipelineOptions(flags, direct_num_workers=3)
    options.view_as(beam.DebugOptions).add_experiment("mine")
    options.view_as(beam.StandardOptions).streaming = True
    views = (beam.DebugOptions, beam.DirectOptions, beam.StandardOptions, beam.TypeOptions)
    return [
        {name: getattr(view, name) for name in view._visible_option_list()}
        for view in map(options.view_as, views)
    ]


@pytest.mark.parametrize(
    "flags", [[], ["--runner=FnApiRunner", "--experiments=given", "--no_pipeline_type_check"]]
)
def test_remembered_views_equal_beams_own_and_share_nothing(flags):
    expected = changed_options(flags)
    with local_beam():
        assert changed_options(flags) == changed_options(flags) == expected
        assert "mine" not in (beam.PipelineOptions(flags).view_as(beam.DebugOptions).experiments or [])
