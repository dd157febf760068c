"""Running a study's cells without paying for a new process each."""

from contextlib import suppress

from epic_rl.studies import cell, local


def run_cells_in_this_process(monkeypatch):
    def run_cells(cells, out, jobs):
        for each in cells:
            (out / each.name / "failure.txt").unlink(missing_ok=True)
            with suppress(SystemExit):
                cell.main(out / each.name, workers=0, scorings=each.scorings)
            yield each

    monkeypatch.setattr(local, "run_cells", run_cells)
