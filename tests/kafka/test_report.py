from tests.pipeline.jobs import streamest


def test_a_report_reads_a_topic_and_leaves_its_offsets_alone(rig):
    rig.prepare("kafka-kafka", 200, keys=4)
    streamest("report", rig.path)
    page = (rig.folder / "job.report.html").read_text("utf-8")
    assert "196 ok, 4 rejected" in page
    assert rig.servers not in page
    assert rig.committed() == 0
