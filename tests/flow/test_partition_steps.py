from workspaces import TOOLS, planned


def stages(*plans):
    return {f"partition{step}@{plan}" for step in ("", "_latency") for plan in plans} | {"report"}


def test_each_plan_splits_each_variant_and_only_a_timed_one_is_bound_to_the_host(workspace):
    (workspace / "timed.yaml").write_text("{parts: 2, by: latency}")
    plans = {
        "balanced": "partitions/balanced.yaml",
        "timed": "timed.yaml",
        "stages": {"file": "partitions/resnet_stages.yaml", "only_for": "*:resnet*"},
        "alike": {"file": "partitions/resnet_stages.yaml", "only_for": "model:*"},
    }
    workspace.set("partition.plans", plans)
    workspace.set("partition.variants", ["dense", "half"])
    assert workspace.build("snakemake") == stages("balanced", "timed")
    manifest = workspace.json("artifacts/partition/balanced/half/manifest.json")
    assert (len(manifest["parts"]), manifest["verification"]["inputs"]) == (3, "4 photograph(s)")
    page = (workspace / "reports/index.html").read_text()
    assert page.count('class="part"') == 2 * (3 + 2)
    assert "Skipped. It is only for *:resnet*, and the model is model:build" in page
    assert "Skipped. model:build has none of the layers at which partitions/resnet_stages" in page

    (workspace / "partitions/balanced.yaml").write_text("cuts: ['2']")
    assert workspace.build("dvc") == stages("balanced")
    elsewhere = planned(workspace.run(*TOOLS["snakemake"], "--dry-run", PAREFLOW_HOST="another"))
    assert "partition@timed" in elsewhere
    assert "partition@balanced" not in elsewhere
