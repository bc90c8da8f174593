"""The C file of a controller: what its caller sees, around the translated routines."""

from pathlib import Path
from string import Template

import numpy as np

import ofusym
from ofusym.exporting.c.functions import completed, translated
from ofusym.exporting.c.unit import Unit
from ofusym.exporting.c.values import INTEGER, REAL, comment
from ofusym.planning.feedback.observer import Observed, control
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller

_PREFACE = Template("""\
A controller for $model, written by ofusym $version. It is C99, needs only math.h, and allocates nothing.

$account

Call ofusym_start once. Then call ofusym_act $when, and hold the action between calls.

    observation: $observation
    inputs:      $inputs
    action:      $action

$gaps
The actions are NaN where the limits allow none.
To use this file as its own header, define OFUSYM_DECLARATIONS before including it.""")
_HEAD = Template("""
#define OFUSYM_OBSERVATIONS $observations
#define OFUSYM_INPUTS $inputs
#define OFUSYM_ACTIONS $actions
#define OFUSYM_MEMORY $memory

void ofusym_start(double *memory);
void ofusym_act(double *memory, const double *observation, const double *inputs, double *action);

#ifndef OFUSYM_DECLARATIONS
#include <math.h>

""")
_ENTRY = Template("""\
void ofusym_start(double *memory) {
    for (int k = 0; k < OFUSYM_MEMORY; k++) {
        memory[k] = ($first)[k];
    }
}

void ofusym_act(double *memory, const double *observation, const double *inputs, double *action) {
    enum { VISIBLE = OFUSYM_OBSERVATIONS + OFUSYM_INPUTS };
    double tile[VISIBLE + OFUSYM_ACTIONS];
    _Bool is_complete = 1;
    (void)memory;
    for (int k = 0; k < VISIBLE; k++) {
        tile[k] = k < OFUSYM_OBSERVATIONS ? observation[k] : inputs[k - OFUSYM_OBSERVATIONS];
        if (!isfinite(tile[k])) {
            tile[k] = NAN;
            is_complete = 0;
        }
    }
    $law;
    for (int k = 0; k < OFUSYM_ACTIONS; k++) {
        action[k] = is_complete || $is_filtered ? tile[VISIBLE + k] : NAN;
    }
}
#endif
""")
_FILTERED_GAPS = "A value that is not finite counts as missing."
_PLAIN_GAPS = "A value that is not finite gives NaN actions."


def _covered(system: System, controller: Controller) -> list[str]:
    """The inputs, with the values for which any schedule has plans."""
    states, regions = system.states, getattr(controller, "policy", controller).regions
    ends = {
        k: " (planned from {:g} to {:g})".format(*regions[0][k]) if regions else "" for k in states.inputs
    }
    return [states.names[k] + own for k, own in ends.items()]


def c_program(system: System, controller: Controller, account: str) -> str:
    unit, visible, doubles = Unit(), system.visible, REAL.pointer
    if isinstance(controller, Observed):
        observer, first = unit.data(controller.run.observer, "observer"), controller.first
        step = translated(unit, control.py_func, (observer.kind, INTEGER, doubles, doubles))
        law = f"{step.name}({observer.code}, 1, tile, memory)"
    else:
        switch, data = unit.switch([INTEGER, doubles, doubles]), unit.data(controller.data, "policy")
        law, first = f"{switch}({unit.number(controller.law)}, 1, tile, {data.code})", np.zeros(1)
    observations, inputs = visible.names[: visible.inputs.start], visible.names[visible.inputs.start :]
    preface = _PREFACE.substitute(
        model=Path(system.file).name,
        version=ofusym.__version__,
        account=account.replace("±", "+-"),
        when="after every event" if system.is_event_driven else f"every {system.eps:g} in model time",
        observation=", ".join(observations) or "none; pass NULL",
        inputs=", ".join(_covered(system, controller)) or "none; pass NULL",
        action=", ".join(system.actions.names),
        gaps=_FILTERED_GAPS if system.is_filtered else _PLAIN_GAPS,
    )
    head = _HEAD.substitute(
        observations=len(observations), inputs=len(inputs), actions=len(system.actions), memory=len(first)
    )
    entry = _ENTRY.substitute(
        law=law, first=unit.data(first, "start").code, is_filtered=int(system.is_filtered)
    )
    return f"{comment(preface)}\n{head}{completed(unit, entry)}"
