"""Makes the few-shot paper's Table 1 on a CPU, one group at a time, and writes benchmarks/results/fewshot.json.

python benchmarks/fewshot.py NIH_TABLE WORK_FOLDER [GROUP...]

Every class is a test class in some group, so no setting is shared between groups on the strength of a result. Each
group chooses from the same fixed candidates by its own validation classes, and then scores its test classes once.
A run that is stopped goes on where it was.
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

from edge_infer.training.checkpoint import BEST_WEIGHTS, read_tensors
from edge_infer.training.fewshot.evaluate import ABLATIONS, BASELINES, evaluate_episodes, train_comparisons
from edge_infer.training.fewshot.train import train_fewshot
from edge_infer.training.recipe import FewShotRecipe

RESULT = Path(__file__).with_name("results") / "fewshot.json"
B0 = FewShotRecipe(backbone="efficientnet_b0.ra_in1k", features=0, epochs=4, episodes=100, learning_rate=3e-4)
HEADS = {"plain": {}, "centred": {"centred": True}, "centred-warm": {"centred": True, "temperature": 4.0}}
OTHERS = {
    "resnet18": {"backbone": "resnet18.a1_in1k", "start_from": None},
    "untrained": BASELINES["untrained"] | {"size_px": 128},
}


def run_group(table: Path, folder: Path, group: int) -> dict:
    train_fewshot(table, folder / "base-classes", replace(B0, group=group, method="classifier", episodes=60))
    sources = {"128px": {}, "224px": {"size_px": 224}, "base-trained": {"start_from": str(folder / "base-classes")}}
    validated = {}
    for source, start in sources.items():
        for head, settings in HEADS.items():
            recipe = replace(B0, group=group, frozen=True, hidden=64, embedding=32, **start, **settings)
            train_fewshot(table, folder / (name := f"{source}-{head}"), recipe)
            validated[name] = round(1 - read_tensors(folder / name / BEST_WEIGHTS)[1]["val_error"], 4)
            print(f"group {group}, {name}: {validated[name]:.1%} on the validation classes", flush=True)
    chosen = max(validated, key=validated.get)
    checkpoints = {"subspaces": folder / chosen} | train_comparisons(folder / chosen, BASELINES | ABLATIONS | OTHERS)
    return {"validation_accuracy": validated, "chosen": chosen} | evaluate_episodes(checkpoints)


def main(table: Path, work: Path, groups: list[int]) -> None:
    for group in groups:
        folder = work.absolute() / f"group{group}"
        if not (folder / "result.json").exists():
            result = run_group(table, folder, group)
            (folder / "result.json").write_text(json.dumps(result))
    results = {path.parent.name: json.loads(path.read_text()) for path in sorted(work.glob("group?/result.json"))}
    if len(results) == 5:
        means = {
            name: round(sum(result["methods"][name]["mean"]["accuracy"]["value"] for result in results.values()) / 5, 4)
            for name in results["group1"]["methods"]
        }
        lines = [
            f"{json.dumps(name)}: {json.dumps(value)}" for name, value in ({"mean_accuracy": means} | results).items()
        ]
        RESULT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(json.dumps(means, indent=2))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]), [int(group) for group in sys.argv[3:] or range(1, 6)])
