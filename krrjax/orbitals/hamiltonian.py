"""The correction δH to xTB's Hamiltonian, and the frontier energy that it leads to.

δH is a sum of fixed operators, each scaled by a learned value on each atom or bond: a channel.
The operators turn with the molecule and the values do not, so the energy is invariant. Model files
depend on every constant here.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.landmarks import LAYER
from krrjax.engine.runtime import compiled
from krrjax.molecules.elements import IS_METAL
from krrjax.orbitals.electrons import Electrons, Matrices, for_each, window

HOMO, LUMO = 0, 1
# In eV. The frontier is a soft maximum of the levels, so that it is smooth where they cross.
SOFTNESS = 0.07

# Each family's channels, with the usual size of their values in eV. The first is the identity.
CHANNELS = (
    {
        **{"level": 0.45, "s level": 1.2, "d level": 1.2, "occupation": 0.6, "crystal field": 0.2},
        **{"own overlap": 4.0, "neighbours' overlap": 4.0, "resonance": 0.28, "s resonance": 0.3},
        **{"overlap": 4.5, "exchange": 2.1, "superexchange": 0.12, "far occupation": 0.7},
        **{"charge": 0.18, "near charge": 0.46, "nearest charge": 1.5, "bond dipole": 0.15},
        **{"dipole": 0.6, "hybrid dipole": 5.0, "quadrupole": 1.2, "screened charge": 3.0},
        **{"inductive": 0.15, "second inductive": 0.07},
        **{"metal's charge": 6.0, "metal's near charge": 10.0, "screening": 2.0},
    },
    {
        **{"level": 1.0, "resonance": 0.2, "exchange": 6.0, "through overlap": 8.0},
        **{"far occupation": 0.6, "nearest charge": 2.2, "dipole": 1.0},
    },
    {"resonance": 0.3, "s resonance": 0.8, "overlap": 1.0, "p density": 1.0}
    | {"own density": 1.8, "own population": 3.4},
)
SIZES = [np.array(list(family.values()), np.float32) for family in CHANNELS]
# The energy also has a line in these.
SUMMARIES = (
    *("constant", "xTB's energy of the orbital", "self-repulsion", "localisation"),
    *("entropy of the mixture", "xTB's gap", "nearly closed gap", "size"),
)
# In eV from the frontier: where padding lies, so that it takes no part.
_FAR_BELOW = -60.0


class Frontier(NamedTuple):
    """One side of the gap, with a first axis for the molecules of a block.

    Attributes:
        energies: In eV, with the line.
        summaries: The `SUMMARIES`.
        slopes: Of the energy in each value, shaped like the values.
        shares: Each atom's part in the corrected orbital.
    """

    energies: jax.Array
    summaries: jax.Array
    slopes: list[list[jax.Array]]
    shares: jax.Array


@compiled
def frontier(
    electrons: Electrons,
    values: list[list[jax.Array]],
    lines: jax.Array,
    side: jax.Array,
    softness: jax.Array,
) -> Frontier:
    """For each family's layers of `values`, (molecules, LAYER, channels), in units of `SIZES`.

    `lines` has each molecule's coefficients of the `SUMMARIES`.
    """

    def of_one(one: Electrons, own: list[jax.Array], line: jax.Array) -> Frontier:
        return _frontier(one, own, line, side, softness)

    joined = [jnp.concatenate(layers, axis=1) for layers in values]
    found = for_each(of_one, electrons, joined, lines)
    return found._replace(slopes=[jnp.split(it, it.shape[1] // LAYER, 1) for it in found.slopes])


def _frontier(
    one: Electrons, values: list[jax.Array], line: jax.Array, side: jax.Array, softness: jax.Array
) -> Frontier:
    m = Matrices.of(one)
    correction, pull_back = jax.vjp(lambda own: _correction(one, m, own), values)
    # All orbitals of the side mix, so no degenerate set is cut. Signs put the frontier on top.
    sign, index = (1 - 2 * side).astype(np.float32), jnp.arange(window(len(one.energies)))
    index += side * one.filled
    real = index < jnp.where(side == LUMO, one.size, one.filled)
    orbitals = one.vectors.take(index, axis=1, mode="clip") * real
    plain = one.energies.take(index, mode="clip")
    edge = one.energies[one.filled - 1 + side]
    diagonal = jnp.diag(jnp.where(real, sign * (plain - edge), _FAR_BELOW))
    levels, turn = jnp.linalg.eigh(sign * (orbitals.T @ correction @ orbitals) + diagonal)
    orbitals = orbitals @ turn
    logs = jax.nn.log_softmax(levels / softness)
    weights, top = jnp.exp(logs), edge + sign * softness * jax.nn.logsumexp(levels / softness)

    shares = m.members @ (orbitals**2 @ weights)
    uncorrected, potential = (turn.T * (plain - edge)) @ turn, m.coulomb @ shares
    gap = one.energies[one.filled] - one.energies[one.filled - 1]
    summaries = jnp.stack([
        *(jnp.float32(1), (edge + weights @ jnp.diag(uncorrected)) / 2),
        *(sign * it for it in (5 * shares @ potential, 3 * shares @ shares, -weights @ logs)),
        *(gap / 4, 3 * jnp.exp(-gap), sign * jnp.log(one.size.astype(np.float32)) / 4),
    ])  # fmt: skip

    # The slope in δH is the mixed orbital's density matrix, plus what the summaries add as the
    # levels and orbitals move. Divided differences keep that finite where levels are degenerate.
    on_atoms = sign * (10 * line[2] * potential + 6 * line[3] * shares)
    pull = (orbitals.T * (on_atoms @ m.members)) @ orbitals + line[1] / 2 * uncorrected
    pull -= jnp.diag(sign * line[4] * logs)
    apart = jnp.maximum(abs(levels[:, None] - levels) / softness, 1e-6)
    divided = jnp.maximum(weights[:, None], weights) * -jnp.expm1(-apart) / apart
    response = divided * pull - jnp.diag(weights) * (weights @ jnp.diag(pull))
    mixed = jnp.diag(weights) + sign * response / softness
    (slopes,) = pull_back(orbitals @ mixed @ orbitals.T)
    return Frontier(top + line @ summaries, summaries, slopes, shares)


def _correction(one: Electrons, m: Matrices, values: list[jax.Array]) -> jax.Array:
    """A matrix whose symmetric part is δH, shape (N, N). It is linear in the values."""
    count, identity = len(one.numbers), jnp.eye(len(one.energies), dtype=np.float32)
    atom: dict[str, jax.Array] = {}
    for family, at in enumerate((one.heavy, one.hydrogens)):
        placed = (jnp.arange(count)[:, None] == at) @ (values[family] * SIZES[family])
        for name, column in zip(CHANNELS[family], placed.T, strict=True):
            atom[name] = atom.get(name, 0) + column
    # Each bond's two atoms, and their basis functions.
    ends = [
        (it[:, None] == jnp.arange(count)).astype(np.float32) for it in (one.firsts, one.seconds)
    ]
    fades = (ends[0] @ m.bonded * ends[1]).sum(axis=1)
    first, second = (it @ m.members for it in ends)
    halves = ((first.T * (column * fades)) @ second for column in (values[2] * SIZES[2]).T)
    bond = {name: it + it.T for name, it in zip(CHANNELS[2], halves, strict=True)}

    atom["level"] += sum(matrix @ atom[name] for name, matrix in _potentials(one, m).items())
    atom["occupation"] += m.coulomb**2 @ atom["far occupation"]
    # One value for each row of a matrix: with the symmetric part, that is ½(ΛO + OΛ).
    row = {name: (column @ m.members)[:, None] for name, column in atom.items()}
    is_s, is_d = ((one.momenta == it)[:, None] for it in (0, 2))
    fock, density, overlap = m.fock_off, m.density_off, m.overlap_off
    mean_level = (m.members @ jnp.diag(m.fock) / jnp.maximum(m.members.sum(axis=1), 1)) @ m.members
    on_site = (
        identity * (row["level"] + is_s * row["s level"] + is_d * row["d level"])
        + row["occupation"] * (2 * m.density - identity)
        + row["crystal field"] * (m.fock - identity * mean_level)
        + (
            overlap * (row["own overlap"] + row["neighbours' overlap"].T)
            + density * bond["own population"]
        )
        @ overlap
        + (density * bond["own density"]) @ density
    )
    between = (
        fock * (row["resonance"] + bond["resonance"])
        + fock * is_s * (row["s resonance"] + bond["s resonance"])
        + overlap * (row["overlap"] + bond["overlap"])
        + density * row["exchange"] * (m.members.T @ m.coulomb @ m.members)
        + density * bond["p density"] * (~is_s & ~is_s.T)
        + (density * row["superexchange"].T) @ fock
        + (overlap * row["through overlap"].T) @ overlap
    )
    return jnp.where(m.on_site > 0, on_site, between)


def _potentials(one: Electrons, m: Matrices) -> dict[str, jax.Array]:
    """How a channel's value on the second atom shifts the levels of the first, (atoms, atoms).

    These mend xTB's charges and multipoles, which is most of what a model learns.
    """
    gamma, (s, _), (p, has_p) = m.coulomb, m.shell(one, 0), m.shell(one, 1)
    # tblite orders a p shell y, z, x.
    hybrids = has_p[:, None] * m.density[s[:, None], p[:, None] + np.array([2, 0, 1])]
    metals = jnp.asarray(IS_METAL, np.float32)[one.numbers]
    units = m.offsets / m.distances[..., None]
    moments = ((m.orders[..., None] * units)[..., None] * units[:, :, None]).sum(axis=1)
    moments -= np.eye(3, dtype=np.float32) * m.orders.sum(axis=1)[:, None, None] / 3
    squares = m.offsets[..., None] * m.offsets[:, :, None]
    return {
        "charge": gamma,
        "near charge": gamma**2,
        "nearest charge": gamma**4,
        # xTB can misplace a whole electron around a metal, far more than around other atoms.
        "metal's charge": gamma * metals,
        "metal's near charge": gamma**2 * metals,
        "screening": gamma**3 * one.charges,
        "bond dipole": gamma @ (jnp.diag(m.orders.sum(axis=1)) - m.orders),
        "dipole": (m.offsets * m.directions()).sum(axis=2) * gamma**3,
        "hybrid dipole": (m.offsets * hybrids).sum(axis=2) * gamma**3,
        "quadrupole": (squares * moments).sum(axis=(2, 3)) * gamma**5,
        "screened charge": one.screening,
        "inductive": m.orders,
        "second inductive": m.orders @ m.orders * m.others,
    }
