"""`/metrics`, as Prometheus reads it."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def test_prometheus_own_parser_reads_the_metrics(lab):
    lab.job("hello", "true")
    lab.cli("run", "hello")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(lab.url("/metrics")) as reply:
        families = {family.name: family for family in text_string_to_metric_families(reply.read().decode())}
    assert {sample.labels["state"]: sample.value for sample in families["lantern_runs"].samples}["succeeded"] == 1
    assert families["lantern_run_lateness_seconds"].type == "histogram"
    assert all(family.documentation for family in families.values())
