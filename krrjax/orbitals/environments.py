"""Numbers that describe each atom and bond, whatever the orientation and the order of the atoms.

All are continuous in the coordinates. Model files depend on every constant here.
"""

import jax
import jax.numpy as jnp
import numpy as np

from krrjax.engine.landmarks import LAYER
from krrjax.engine.runtime import compiled
from krrjax.molecules.elements import COVALENT_RADII, ELECTRONEGATIVITY, IS_METAL, SYMBOLS
from krrjax.orbitals.electrons import Electrons, Matrices, for_each

# Each group's columns, and the factor that it starts with in the kernel's distance.
_OWN = {
    "element": (10, 0.21),
    "charge": (1, 0.18),
    "s occupation": (1, 0.8),
    "p occupations": (3, 0.3),
    "d occupation": (2, 0.15),
    "hybridisation": (1, 0.9),
    "s level": (1, 0.014),
    "p levels": (3, 0.014),
    "s-p coupling": (1, 0.033),
    "on-site energy": (1, 0.06),
    "valence": (2, 0.11),
    "overlap": (2, 0.2),
    "bond energy": (2, 0.02),
    "bond population": (2, 0.32),
    "resonance": (2, 0.0008),
    "three-centre overlap": (1, 0.07),
    "potential": (1, 0.2),
    "field": (1, 0.55),
    "from the frontier": (2, 0.008),
    "lopsidedness": (1, 0.07),
}
_AROUND = {
    "first shell": (28, 0.007),
    "second shell": (28, 0.0115),
    "third shell": (14, 0.02),
    "charges by distance": (10, 0.06),
    "bonded kinds": (7, 0.0075),
    "bonded states": (5, 0.005),
    "next kinds": (7, 0.0045),
    "next states": (5, 0.004),
    "π partners": (4, 0.02),
    "three-rings": (1, 0.02),
    "four-rings": (1, 0.006),
    "bond lengths": (2, 0.054),
    "angles": (2, 0.02),
    "crowding": (1, 0.055),
}
_ATOM = _OWN | _AROUND
_BOND = {
    **{name: (count, 0.32 * scale) for name, (count, scale) in _ATOM.items()},
    **{f"{name} difference": (count, 0.32 * scale) for name, (count, scale) in _OWN.items()},
    "length": (1, 0.8),
    "order": (1, 0.27),
    "energy": (1, 0.035),
    "population": (1, 0.3),
    "s character": (2, 0.9),
}
# For each family, the group of each column, and its factor.
GROUPS = [np.repeat(range(len(it)), [n for n, _ in it.values()]) for it in (_ATOM, _ATOM, _BOND)]
SCALES = [
    np.array([scale for _, scale in it.values()], np.float32)[groups]
    for it, groups in zip((_ATOM, _ATOM, _BOND), GROUPS, strict=True)
]

# Neighbours are counted in Gaussian shells with these radii and widths, in Å.
_RADII = np.array([1.0, 1.2, 1.35, 1.5, 1.8, 2.15, 2.45, 2.8, 3.3, 3.9], np.float32)
_WIDTHS = np.array([0.15, 0.13, 0.13, 0.15, 0.2, 0.2, 0.2, 0.3, 0.4, 0.5], np.float32)
_EV_ANGSTROM = 14.4
# Times t in 1/eV and weights, with which Σ weight · exp(−t·Δ) stands in for 1/Δ.
_LAPLACE = ((0.03, 0.08), (0.15, 0.2), (0.5, 0.55))


def _periodic_table() -> np.ndarray:
    """Ten numbers for each element, in which neighbours in the table are close.

    They are how far it is a hydrogen, a member of groups 14 to 17 and a metal; then its period,
    electronegativity and radius, and a metal's group. The first seven are its kind as a neighbour.
    """
    numbers, ends = np.arange(len(SYMBOLS)), np.array([0, 2, 10, 18, 36, 54, 86, 118])
    periods = np.maximum(np.searchsorted(ends, numbers), 1)
    from_end, from_start = ends[periods] - numbers, numbers - ends[periods - 1]
    groups = np.where(from_start <= 2, from_start, np.maximum(18 - from_end, 3))
    groups[2] = 18
    members = np.clip(1 - abs(np.minimum(groups, 17)[:, None] - np.arange(14, 18)), 0, 1)
    members = (members + np.outer(groups == 13, [0.5, 0, 0, 0])) * (1 - IS_METAL / 2)[:, None]
    hydrogen = numbers == 1
    return np.column_stack([
        *(hydrogen, members, 1 - hydrogen - members.sum(axis=1)),
        np.array([0, 0, 0, 0.7, 0.9, 1.1, 1.3, 1.3])[periods],
        *((ELECTRONEGATIVITY - 2.5) / 1.5, COVALENT_RADII, IS_METAL * groups / 8),
    ]).astype(np.float32)  # fmt: skip


_ELEMENTS = _periodic_table()


@compiled
def environments(electrons: Electrons) -> tuple[list[list[jax.Array]], jax.Array]:
    """Each family's layers for a block, (molecules, LAYER, columns), and `Electrons.screening`."""
    *families, screening = for_each(_described, electrons)
    layers = [jnp.split(it, it.shape[1] // LAYER, axis=1) for it in families]
    return layers, screening[: len(electrons.size)]


def _described(one: Electrons) -> list[jax.Array]:
    m = Matrices.of(one)
    own = _own(one, m)
    atoms = _joined(own | _around(one, m, own), _ATOM)
    ends, first, second = (
        (one.firsts, one.seconds),
        *(atoms.take(it, axis=0, mode="clip") for it in (one.firsts, one.seconds)),
    )
    pairs = [
        m.members @ it @ m.members.T
        for it in (m.density * m.fock, m.density * one.overlap, m.density**2 * (one.momenta == 0))
    ]
    pairs = [m.distances, m.orders, *pairs[:2], pairs[2] + pairs[2].T, abs(pairs[2] - pairs[2].T)]
    differences = abs(first - second)[:, : sum(count for count, _ in _OWN.values())]
    bonds = [first + second, differences, *(it.at[ends].get(mode="clip") for it in pairs)]
    of_atoms = [atoms.take(it, axis=0, mode="clip") for it in (one.heavy, one.hydrogens)]
    coulomb = m.coulomb + jnp.diag(m.members.max(axis=1))
    return [*of_atoms, jnp.column_stack(bonds), coulomb @ _polarisability(one, m) @ coulomb]


def _joined(groups: dict[str, jax.Array], table: dict[str, tuple[int, float]]) -> jax.Array:
    columns = [groups[name].reshape(-1, count) for name, (count, _) in table.items()]
    return jnp.hstack(columns).astype(np.float32)


def _own(one: Electrons, m: Matrices) -> dict[str, jax.Array]:
    """An atom's own electronic state."""
    is_s, is_d = one.momenta == 0, one.momenta == 2

    def by_shell(matrix: jax.Array) -> jax.Array:
        return m.members @ (matrix.sum(axis=1)[:, None] * jnp.column_stack([is_s, ~is_s]))

    def s_to_others(matrix: jax.Array) -> jax.Array:
        return _length(by_shell((matrix * m.on_site * ~is_s) ** 2)[:, 0])

    first, has_p = m.shell(one, 1)
    p = first[:, None] + np.arange(3)
    s_level, potential = m.members @ (jnp.diag(m.fock) * is_s), m.coulomb @ one.charges
    p_density, p_fock = (_eigenvalues(it[p[:, :, None], p[:, None]]) for it in (m.density, m.fock))
    identity = jnp.eye(len(is_s), dtype=np.float32)
    on_site = (m.density - identity / 2) * (m.fock - identity * (s_level @ m.members)) * m.on_site
    d_density = m.density * m.on_site * is_d * is_d[:, None]
    d_count, d_square = m.members @ jnp.diag(d_density), by_shell(d_density**2)[:, 1]
    field = (m.offsets * (m.coulomb**3 * one.charges)[..., None]).sum(axis=1)
    return {
        "element": jnp.asarray(_ELEMENTS)[one.numbers],
        "charge": one.charges,
        "s occupation": m.members @ (jnp.diag(m.density) * is_s),
        "p occupations": has_p[:, None] * p_density,
        "d occupation": jnp.column_stack([d_count, 2 * _length(d_square - d_count**2 / 5)]),
        "hybridisation": s_to_others(m.density),
        # Less what the other atoms' charges add, which in an ion would swamp the rest.
        "s level": s_level + _EV_ANGSTROM * potential,
        "p levels": has_p[:, None] * (p_fock - s_level[:, None]),
        "s-p coupling": s_to_others(m.fock),
        "on-site energy": m.members @ on_site.sum(axis=1),
        "valence": jnp.column_stack([m.orders.sum(axis=1), (m.orders**2).sum(axis=1) / 2]),
        "overlap": by_shell(m.overlap_off**2),
        "bond energy": by_shell(m.density_off * m.fock),
        "bond population": by_shell(m.density_off * one.overlap),
        "resonance": by_shell(m.fock_off**2),
        "three-centre overlap": by_shell(m.overlap_off @ m.overlap_off * m.overlap_off).sum(axis=1),
        "potential": potential,
        "field": _length(25 * (field**2).sum(axis=1)) / 5,
        "from the frontier": s_level[:, None] - one.energies[one.filled + np.array([-1, 0])],
        "lopsidedness": _length((m.directions() ** 2).sum(axis=1)),
    }


def _around(one: Electrons, m: Matrices, own: dict[str, jax.Array]) -> dict[str, jax.Array]:
    """An atom's neighbours, by distance and along bonds."""
    kinds, charges = own["element"][:, :7], 3 * one.charges
    shells = jnp.exp(-0.5 * ((m.distances[:, None] - _RADII[:, None]) / _WIDTHS[:, None]) ** 2)
    shells *= m.others[:, None] * np.minimum(1, (1.5 / _RADII[:, None]) ** 2)
    counts = shells @ kinds
    lone_pair, pull = own["p occupations"][:, 2] * 5 / 3, 1.5 * own["element"][:, 7]
    states = jnp.column_stack([charges, own["valence"][:, 1], lone_pair, pull, kinds[:, 0]])
    second, paths = (it @ it * m.others for it in (m.orders, m.bonded))
    opposite = (m.bonded @ (m.distances * m.others) * m.bonded).sum(axis=1)
    return {
        "first shell": counts[:, :4],
        "second shell": counts[:, 4:8],
        "third shell": counts[:, 8:],
        "charges by distance": shells @ one.charges,
        "bonded kinds": m.orders @ kinds,
        "bonded states": m.orders @ states,
        "next kinds": second @ kinds,
        "next states": second @ states,
        "π partners": (m.orders**2 - m.orders) @ jnp.column_stack([kinds[:, 1:4], charges]),
        "three-rings": (second * m.orders).sum(axis=1),
        "four-rings": (paths**2 - paths).sum(axis=1),
        "bond lengths": jnp.column_stack(
            [3 * (m.bonded * (m.stretches - 1)).sum(axis=1), m.bonded.sum(axis=1) / 2]
        ),
        "angles": jnp.column_stack(
            [(paths * (m.stretches - 1.7)).sum(axis=1) / 2, 0.15 * opposite]
        ),
        "crowding": m.coulomb**2 @ (1 - kinds[:, 0]),
    }


def _polarisability(one: Electrons, m: Matrices) -> jax.Array:
    """About how much charge a shift of one atom's levels moves off another, (atoms, atoms)."""
    middle = (one.energies[one.filled] + one.energies[one.filled - 1]) / 2
    total = 0
    for time, weight in _LAPLACE:
        decayed = one.vectors * jnp.exp(-time * abs(one.energies - middle))
        full, empty = (
            (decayed * it) @ one.vectors.T for it in (one.occupations, 1 - one.occupations)
        )
        total += 4 * weight * full * empty
    condensed = m.members @ total @ m.members.T
    return jnp.diag(condensed.sum(axis=1)) - condensed


def _length(square: jax.Array) -> jax.Array:
    """A square root that is smooth at zero."""
    return jnp.sqrt(square + 1e-3)


def _eigenvalues(blocks: jax.Array) -> jax.Array:
    """Of symmetric 3 × 3 matrices, rising. The closed form needs float64 near a degeneracy."""
    blocks = blocks.astype(np.float64)
    mean = jnp.trace(blocks, axis1=1, axis2=2)[:, None] / 3
    rest = blocks - mean[..., None] * np.eye(3)
    spread = jnp.sqrt((rest**2).sum(axis=(1, 2))[:, None] / 6 + 1e-20)
    volume = (jnp.cross(rest[:, 0], rest[:, 1]) * rest[:, 2]).sum(axis=1, keepdims=True)
    angle = jnp.arccos(jnp.clip(volume / (2 * spread**3), -1, 1)) / 3
    return (mean + 2 * spread * jnp.cos(angle + np.pi * np.array([2, 4, 0]) / 3)).astype(np.float32)
