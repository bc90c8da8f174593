"""Random members of the families, half of them in wild units."""

import re
import tomllib
from pathlib import Path

import numpy as np

FAMILIES = tomllib.loads(Path(__file__).with_name("families.toml").read_text())
NUMBER = re.compile(r"\{(-?[\d.]+):(-?[\d.]+)(\??)\}")
CHOICE = re.compile(r"\{([^{}|]*)\|([^{}|]*)\}")
REAL_STATE = re.compile(r"^state (?!hour)(\w+)(?: in \[(.+), (.+)\]( \w+)?)? = (.+)$", re.MULTILINE)


def generate(seed):
    """The family's name and the model's text."""
    rng, name = np.random.default_rng(seed), list(FAMILIES)[seed % len(FAMILIES)]
    constants = {}

    def drawn(match):
        low, high = float(match[1]), float(match[2])
        value = np.exp(rng.uniform(np.log(low), np.log(high))) if low > 0 else rng.uniform(low, high)
        constants[key := f"c{len(constants)}"] = 0 if match[3] and rng.integers(2) else value
        return key

    text = CHOICE.sub(lambda match: match[rng.integers(1, 3)], NUMBER.sub(drawn, FAMILIES[name]))
    text = text.replace("poisson(", "poisson(mean=")
    is_wild = rng.integers(2)
    for state in REAL_STATE.finditer(text):
        if "periodic" not in state[0]:
            text = _in_other_units(text, state)
            constants[f"unit_{state[1]}"] = 10.0 ** (is_wild * rng.integers(-6, 7))
    constants["money"] = 10.0 ** (is_wild * rng.integers(-6, 7))
    text = re.sub(r"^(reward|cost) = (.+)$", r"\1 = money*(\2)", text, flags=re.MULTILINE)
    return name, text + "".join(f"const {key} = {value:.3g}\n" for key, value in constants.items())


def _in_other_units(text, state):
    name, low, high, wall, start = state.groups()
    unit = f"unit_{name}"
    ends = [end if end == "inf" else f"{end}*{unit}" for end in (low, high)]
    walls = f" in [{ends[0]}, {ends[1]}]{wall or ''}" if low else ""
    text = text.replace(state[0], f"state {name}_{walls} = {start}*{unit}\nlet {name} = {name}_/{unit}")
    return re.sub(rf"^(d|next)\({name}\) = (.+)$", rf"\1({name}_) = {unit}*(\2)", text, flags=re.MULTILINE)
