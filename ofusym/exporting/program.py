"""The C file of a controller: what its caller sees, around the translated routines."""

from pathlib import Path
from string import Template

import ofusym
from ofusym.exporting.c.functions import completed
from ofusym.exporting.c.unit import Unit
from ofusym.exporting.c.values import INTEGER, REAL, comment
from ofusym.runtime.system import System
from ofusym.runtime.tiles import Controller

_PREFACE = Template("""\
A controller for $model, written by ofusym $version. It is C99, needs only math.h, and allocates nothing.

$account

Call ofusym_start once. Then call ofusym_act every $step in model time, and hold the action between calls.

    observation: $observation
    action:      $action

The actions are NaN if a state is not finite, or if the limits allow none.
To use this file as its own header, define OFUSYM_DECLARATIONS before including it.""")
_HEAD = Template("""
#define OFUSYM_OBSERVATIONS $observations
#define OFUSYM_ACTIONS $actions
#define OFUSYM_MEMORY $memory

void ofusym_start(double *memory);
void ofusym_act(double *memory, const double *observation, const double *inputs, double *action);

#ifndef OFUSYM_DECLARATIONS
#include <math.h>

""")
_ENTRY = Template("""\
void ofusym_start(double *memory) {
    memory[0] = 0.0;
}

void ofusym_act(double *memory, const double *observation, const double *inputs, double *action) {
    double tile[OFUSYM_OBSERVATIONS + OFUSYM_ACTIONS];
    _Bool is_finite = 1;
    (void)memory;
    (void)inputs;
    for (int k = 0; k < OFUSYM_OBSERVATIONS; k++) {
        tile[k] = observation[k];
        is_finite = is_finite && isfinite(tile[k]);
    }
    $law;
    for (int k = 0; k < OFUSYM_ACTIONS; k++) {
        action[k] = is_finite ? tile[OFUSYM_OBSERVATIONS + k] : NAN;
    }
}
#endif
""")


def c_program(system: System, controller: Controller, account: str) -> str:
    unit, states, actions = Unit(), system.states.names, system.actions.names
    switch, data = unit.switch([INTEGER, REAL.pointer, REAL.pointer]), unit.data(controller.data, "policy")
    entry = _ENTRY.substitute(law=f"{switch}({unit.number(controller.law)}, 1, tile, {data.code})")
    preface = _PREFACE.substitute(
        model=Path(system.file).name,
        version=ofusym.__version__,
        account=account.replace("±", "+-"),
        step=f"{system.eps:g}",
        observation=", ".join(states),
        action=", ".join(actions),
    )
    head = _HEAD.substitute(observations=len(states), actions=len(actions), memory=1)
    return f"{comment(preface)}\n{head}{completed(unit, entry)}"
