"""What a run shows in warm-up: on the progress line, in the summary and in the plot."""

import itertools
import json
import re
import time

import numpy as np
import pytest

import mcmc_mpi as mm
from mcmc_mpi.analysis import outlook
from mcmc_mpi.cli.main import main
from mcmc_mpi.findings import BestFit, Prospect
from mcmc_mpi.samplers import SAMPLERS
from mcmc_mpi.storage.status import Status
from tests.run.restless import BATCH, ENTRY, MODEL, OPTIONS, Restless
from tests.support import BOX, assert_same_run, gaussian


@pytest.fixture(autouse=True)
def restless(monkeypatch):
    monkeypatch.setitem(SAMPLERS, "restless", ENTRY)


def failing_after(count, seen, pause=0.0):
    def function(x):
        if len(seen) == count:
            raise ValueError("enough")
        seen.append(x.copy())
        time.sleep(pause)
        return gaussian(x)

    return mm.Model(function, BOX, isolate=False)


def test_a_run_that_fails_inside_adapt_leaves_its_outlook(tmp_path, capsys):
    seen, path, calls = [], tmp_path / "fit.h5", 4 + 3 * BATCH  # Half way through the second visit.
    with pytest.raises(mm.ModelError):
        mm.sample(failing_after(calls, seen, 0.01), output=path, ess=500, **OPTIONS)
    summary, best = mm.load(path).summary(), max(seen, key=gaussian)
    ahead = json.loads(json.dumps(summary, allow_nan=False))["outlook"]
    assert (ahead["phase"], ahead["calls"]) == ("visit 1", calls)
    assert list(ahead["best_fit"].values()) == best.tolist()
    assert ahead["best_log_density"] == pytest.approx(gaussian(best) - 3 * np.log(20))
    pace = ahead["sampling_seconds"] / 5000
    assert pace >= 0.01 and ahead["warmup_seconds_left"] == pytest.approx(pace * (1000 - BATCH))
    expected = {"mean": 5, "sd": 2, "q05": 1.7, "q50": 5, "q95": 8.3}
    assert ahead["provisional"]["b"] == pytest.approx(expected, abs=0.4)

    assert main(["summary", str(path)]) == 0
    text = capsys.readouterr().out
    assert f"from {calls} model calls" in text and "Provisional posterior" in text
    assert re.search(r"Time left: about \d+ \w+ of warm-up, then about", text)
    figure = mm.load(path).plot(tmp_path / "fit.png", names=["c", "a"])
    assert [axes.get_title() for axes in figure.axes] == ["c", "a"]
    assert "Provisional" in figure.subfigs[1].get_suptitle()


def test_any_sampler_shows_its_chains_best_point_and_the_time_left(tmp_path):
    path, options = tmp_path / "fit.h5", {"sampler": "ram", "chains": 4, "seed": 1, "quiet": True}
    with pytest.raises(mm.ModelError):
        mm.sample(failing_after(2500, []), output=path, warmup=2000, draws=3000, **options)
    ahead = mm.load(path).summary()["outlook"]
    assert gaussian(np.array(list(ahead["best_fit"].values()))) > -2 and not ahead["provisional"]
    assert 1.9 < ahead["sampling_seconds"] / ahead["warmup_seconds_left"] < 2.2
    assert not mm.load(path).plot(tmp_path / "fit.png").axes


@pytest.mark.parametrize("sampler", ["dream", "tempering"])
def test_an_open_ended_warmup_is_forecast(sampler, monkeypatch):
    forecasts = []

    def begin_round(watch):
        status = watch._status
        forecasts.append(watch._ask(status.evaluations).warmup_calls)

    monkeypatch.setattr("mcmc_mpi.run.watch.Watch.begin_round", begin_round)
    result = mm.sample(mm.Model(gaussian, BOX), sampler=sampler, draws=1, seed=1, quiet=True)
    assert 0.5 < np.median([one for one in forecasts if one]) / result.evaluations < 2


def test_the_sampler_is_asked_only_for_what_is_shown(monkeypatch, capsys):
    asked, usual = [], Restless.outlook
    monkeypatch.setattr(Restless, "outlook", lambda *a: asked.append(usual(*a)) or asked[-1])
    quiet = mm.sample(MODEL, draws=3, **OPTIONS)
    assert not asked and quiet.summary()["outlook"] is None
    monkeypatch.setattr("mcmc_mpi.run.progress._FIRST_LINE", 0)
    monkeypatch.setattr("mcmc_mpi.run.watch._PATIENCE", 0)
    assert_same_run(quiet, mm.sample(MODEL, draws=3, **OPTIONS | {"quiet": False}))
    assert [one.phase for one in asked] == [f"visit {visit}" for visit in (0, 1, 2, 2, 3, 4)]
    text = capsys.readouterr().err
    assert re.search(rf"visit 0: {4 + BATCH} calls, ~.* left, best -\S+ at a=.*, c=", text)
    assert re.search(r"visit 1: .* provisional a=\S+\+/-2", text)
    mm.sample(MODEL, draws=9, **OPTIONS | {"quiet": False})
    assert re.search(r"sampling: .* steps .* calls\]", capsys.readouterr().err)


def test_many_parameters_fit_the_line_and_the_status():
    draws = np.random.default_rng(0).normal(size=(400, 2000))
    draws[:, 1], draws[0, 2] = 7, np.nan
    prospect = Prospect("searching for peaks", 1e5, 0.1, 200, 9000, outlook.marginals(draws))
    status = Status(best=BestFit(-1234.5, draws[1].tolist()), prospect=prospect)
    assert Status.from_json(status.to_json()) == status and len(status.to_json()) < 75_000
    assert prospect.marginals[1].sd == 0 and sum(prospect.marginals[1].counts) == 399
    ahead = outlook.describe(status, [f"x[{n}]" for n in range(2000)])
    for width in itertools.chain(range(20, 130), [200]):
        assert len(outlook.line(ahead, width)) <= width
    assert "~3 h left, best -1234.5, provisional x[0]=" in outlook.line(ahead, 100)
