"""Molecular dynamics of silicon with the pretrained SevenNet-0, accelerated. It needs `pip install sevenn`."""

import time

import numpy as np
from ase import units
from ase.build import bulk
from ase.md.velocitydistribution import MaxwellBoltzmannDistribution
from ase.md.verlet import VelocityVerlet
from sevenn.calculator import SevenNetCalculator

import edgefuse as ef

STEPS = 50

calculator = SevenNetCalculator("7net-0", device="cpu")
ef.accelerate(calculator.model)

atoms = bulk("Si", cubic=True).repeat(2)
atoms.calc = calculator
MaxwellBoltzmannDistribution(atoms, temperature_K=600, rng=np.random.default_rng(0))
first = atoms.get_total_energy()  # this call compiles

start = time.perf_counter()
VelocityVerlet(atoms, timestep=1 * units.fs).run(STEPS)
milliseconds = 1000 * (time.perf_counter() - start) / STEPS

drift = 1000 * abs(atoms.get_total_energy() - first) / len(atoms)
print(f"{len(atoms)} atoms, {milliseconds:.0f} ms a step, at {atoms.get_temperature():.0f} K")
print(f"accuracy: the total energy moved by {drift:.3f} meV an atom")
assert drift < 0.5
