"""Environments from other packages, each trained and certified from its TOML file. Install those first."""

import argparse

from benchmarks.sign_off import epic
from benchmarks.tables import ROOT, record, task_column, trained

FILES = {path.stem: path for path in sorted((ROOT / "examples" / "packages").glob("*.toml"))}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=FILES)
    for name in parser.parse_args().names:
        result, cost = trained(f"package-{name}", [str(FILES[name])])
        signed, returns = epic("certify", result["run"]), task_column(result["run"], "return")
        figures = {"env_steps": result["env_steps"], "first_return": sum(returns[:10]) / 10}
        figures |= {"return": signed["mean_return"], "lower": signed["certificates"]["heldout"]["lower"]}
        record("packages", {"file": f"{name}.toml"}, figures | {"tasks": signed["tasks"]} | cost)
