"""Simulating and fitting counting processes beside tick, rebop and HawkesPyLib, in CPU time."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import rebop
from HawkesPyLib.inference import ExpHawkesProcessInference
from tick.hawkes import SimuHawkesExpKernels

import ofusym
from benchmarks.timing import Row, best_of
from ofusym.codegen import compile_model
from ofusym.simulation.events.plant import EventPlant
from ofusym.simulation.streams import Schedule

BASE, BOOST, FADE = 0.5, 0.8, 1.6
HAWKES = f"""
hidden echo = 0
param  base in [0.01, 10] = {BASE}
param  boost in [0, 10] = {BOOST}
param  fade in [0.01, 100] = {FADE}
clock  events
event  hit(rate=base + echo, pays=1)
d(echo) = -fade*echo*dt + boost*hit
"""
# A gene's transcript and its protein, each made and broken down.
GENE = """
state  rna in {0..inf} = 0
state  protein in {0..inf} = 0
clock  events
event  transcribe(rate=10)
event  translate(rate=2*rna)
event  rna_decay(rate=0.5*rna)
event  protein_decay(rate=0.4*protein)
d(rna) = transcribe - rna_decay
d(protein) = translate - protein_decay
reward = protein
"""
cpu_seconds = partial(best_of, repeats=5, clock=time.process_time)


def event_times(model: ofusym.Model, horizon: float) -> np.ndarray:
    """All of them, as tick keeps them."""
    system = compile_model(model)
    plant, times = EventPlant(system, model.truth(), Schedule.checked(system, horizon, 1, 0), 0), []
    while plant.remaining:
        plant.accept(stretch := plant.preview(None, plant.longest_stretch), stretch.records.size)
        times.append(stretch.ends.copy())
    return np.concatenate(times)[:-1]


def _require_close(ours: float, theirs: float, share: float) -> None:
    if abs(ours / theirs - 1) > share:
        raise AssertionError(f"the two disagree: {ours} and {theirs}")


def _hawkes_runs() -> Iterator[Row]:
    model, horizon = ofusym.parse(HAWKES), 2e6

    def theirs() -> int:
        run = SimuHawkesExpKernels(
            [[BOOST / FADE]], [[FADE]], [BASE], end_time=horizon, seed=1, verbose=False
        )
        run.simulate()
        return run.n_total_jumps

    _require_close(events := len(event_times(model, horizon)), theirs(), 0.01)
    other = cpu_seconds(theirs) / events * 1e9
    for name, ours in (("keeping its times", event_times), ("simulate", partial(ofusym.simulate, threads=1))):
        mine = cpu_seconds(partial(ours, model, horizon=horizon)) / events * 1e9
        detail = f"{mine:.1f} ns an event; tick {other:.1f}"
        yield Row(f"one Hawkes run, {name}: tick / ofusym", other / mine, detail=detail, at_least=2)


def _reactions() -> Iterator[Row]:
    model, peer = ofusym.parse(GENE), rebop.Gillespie()
    peer.add_reaction(10.0, [], ["rna"])
    peer.add_reaction(2.0, ["rna"], ["rna", "protein"])
    peer.add_reaction(0.5, ["rna"], [])
    peer.add_reaction(0.4, ["protein"], [])
    mean = float(peer.run({}, 2e4, 2000, rng=0)["protein"].mean())
    for runs, horizon, target in ((1, 1e5, 1), (256, 2e3, 2)):
        ours = partial(ofusym.simulate, model, horizon=horizon, runs=runs, threads=1)
        _require_close((result := ours()).mean_reward, mean, 0.02)

        def theirs(runs: int = runs, horizon: float = horizon) -> None:
            for seed in range(runs):  # its compiled core, without the wrapping in xarray
                peer.gillespie.run(horizon, 1, params={}, seed=seed)

        mine, other = (cpu_seconds(work) / result.events * 1e9 for work in (ours, theirs))
        detail = f"{mine:.1f} ns an event; rebop {other:.1f}"
        yield Row(
            f"four reactions, {runs} runs: rebop / ofusym", other / mine, detail=detail, at_least=target
        )


def _hawkes_fit() -> Iterator[Row]:
    model = ofusym.parse(HAWKES)
    times = event_times(model, 1.02e6)[: 10**6]
    ours = partial(ofusym.fit, model, {"time": np.append(0.0, times)})

    def theirs() -> tuple[float, float, float]:
        base, ratio, scale = ExpHawkesProcessInference(np.random.default_rng(0)).estimate(
            times, times[-1], True
        )
        return base, ratio / scale, 1 / scale

    for own, peers in zip(ours().estimate.values(), theirs(), strict=True):
        _require_close(own, peers, 1e-3)
    mine, other = (cpu_seconds(work, repeats=3) for work in (ours, theirs))
    detail = f"{mine:.2f} s with intervals and tests; HawkesPyLib {other:.1f} s"
    yield Row(
        "Hawkes fit of a million events: HawkesPyLib / ofusym", other / mine, detail=detail, at_least=20
    )


def measure() -> Iterator[Row]:
    for part in (_hawkes_runs, _reactions, _hawkes_fit):
        yield from part()
