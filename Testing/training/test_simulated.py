from collections import Counter

import numpy as np
import pytest
import torch

from LungDIRLib.core import Grid
from LungDIRLib.tools.simulation.breathing import SimulatedPair
from LungDIRLib.training.simulated import PairBank, Simulation, Simulator


class Numbered:
    """Stands in for the simulator: a pair holds nothing but its number."""

    def __init__(self):
        self.made = []

    def __getitem__(self, number):
        self.made.append(number)
        return SimulatedPair(Grid.create((1, 1, 1), spacing=1), *torch.full((4,), number))


def drawn(numbers, cpu, processes=1):
    bank = PairBank(simulator := Numbered(), Simulation(bank=12, draws_per_pair=4), cpu, 0, processes)
    return [int(bank.draw(number).hu) for number in numbers], simulator.made


def test_the_bank_simulates_each_pair_once_and_spreads_its_draws(cpu):
    pairs, made = drawn(range(160), cpu)
    assert made == list(range(40)) and pairs[-4:] == [39, 36, 33, 30]
    assert {Counter(pairs)[number] for number in range(12, 30)} == {4}


def test_the_bank_draws_the_same_wherever_it_starts(cpu):
    unbroken, (resumed, made) = drawn(range(160), cpu)[0], drawn(range(101, 160), cpu)
    assert resumed == unbroken[101:] and made == list(range(14, 40))
    assert drawn([150, 3, 90], cpu)[0] == [unbroken[number] for number in (150, 3, 90)]


def test_training_processes_share_out_the_simulation(cpu):
    assert [drawn(range(process, 48, 2), cpu, 2)[1] for process in (0, 1)] == [[0, 2, 4, 6, 8, 10], [1, 3, 5, 7, 9, 11]]


def test_the_asked_share_of_breaths_is_deep():
    amplitudes, pair = [], Numbered()[0]

    def breather(anatomy, rng, amplitude_mm):
        amplitudes.append(amplitude_mm)
        return pair

    simulator = Simulator([None], breather, 0.4, [0])
    for number in range(500):
        simulator[number]
    deep = np.array([amplitude for amplitude in amplitudes if amplitude is not None])
    assert len(deep) == pytest.approx(200, abs=30) and deep.min() < -65 and deep.max() > 75 and np.abs(deep).min() >= 27
