"""The figures of several processes of the benchmark program.

A key is "CONTENDER.METRIC", or "CONTENDER" for its metric "ns".
"""
import json
from pathlib import Path
from statistics import median

Row = dict[str, float]


def full_key(key: str) -> str:
    return key if "." in key else f"{key}.ns"


def speed_in(row: Row, key: str, baseline: str) -> float:
    # The program pairs the rounds only with its first contender, which has no ratio of its own.
    if f"{key}.ratio" in row and f"{baseline}.ratio" not in row:
        return 1 / row[f"{key}.ratio"]
    return row[baseline] / row[key]


class Results:
    def __init__(self, paths: list[Path]) -> None:
        self.processes = len(paths)
        self.errors: list[str] = []
        self.missing: set[str] = set()  # The figures that were asked for and not found.
        self._rows: dict[str, list[Row]] = {}
        setups = {self._read(path) for path in paths}
        if len(setups) > 1:
            raise ValueError(f"the results come from different setups: {sorted(setups)}")
        self.gpu, self.cuda_driver, self.compiler, self.cores = setups.pop()

    def _read(self, path: Path) -> tuple[str, int, str, int]:
        try:
            report = json.loads(path.read_text())
        except json.JSONDecodeError as error:
            raise ValueError(f"{path} is not complete JSON: did the benchmarks finish?") from error
        for row in report["benchmarks"]:
            name = row["name"].split("/iterations:")[0]
            if row.get("error_occurred"):
                self.errors.append(f"{path.name}: {name}: {row['error_message']}")
            elif row.get("run_type") != "aggregate" and "rounds" in row:
                self._rows.setdefault(name, []).append(row)
        context = report["context"]
        return context["gpu"], int(context["cuda_driver"]), context["compiler"], context["num_cpus"]

    def _rows_with(self, comparison: str, *keys: str) -> list[Row]:
        rows = [row for row in self._rows.get(comparison, []) if all(key in row for key in keys)]
        if not rows:
            self.missing.add(f"{comparison}: {keys[0]}")
        return rows

    def values(self, comparison: str, key: str) -> list[float]:
        """One for each process that measured it."""
        return [row[full_key(key)] for row in self._rows_with(comparison, full_key(key))]

    def median(self, comparison: str, key: str) -> float | None:
        values = self.values(comparison, key)
        return median(values) if values else None

    def speeds(self, comparison: str, key: str, baseline: str) -> list[float]:
        """Each process's time for the contender `baseline`, divided by its time for `key`."""
        key = full_key(key)
        baseline += key[key.index("."):]
        return [speed_in(row, key, baseline) for row in self._rows_with(comparison, key, baseline)]

    def speeds_between(self, comparison: str, baseline: str, key: str) -> list[float]:
        """The same for one contender, against its own time in the comparison `baseline`."""
        return [old / new for old, new in zip(self.values(baseline, key),
                                              self.values(comparison, key))]
