"""A slow float64 transcription of the definitions. It shares no code with scatgraph.

A map is a plain array; a layer is a dict from a path to its map. Every convolution is the plain
sum over the extended signal.
"""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.signal import fftconvolve

PAD_MODES = {"symmetric": "symmetric", "periodic": "wrap", "zero": "constant"}


def compute_offsets(n, stride, radius):
    """Return the offsets from an output on the centred grid to the input samples around it."""
    half = (n - 1 - (-(-n // stride) - 1) * stride) % 2
    radius = int(np.ceil(radius))
    return np.arange(-radius, radius + 1 + half) - half / 2


def convolve(x, sample_filter, radius, stride, boundary):
    """Return (x * filter) on the centred grid. `sample_filter(r, c)` takes offsets."""
    r, c = (compute_offsets(n, stride, radius) for n in x.shape)
    taps = sample_filter(r[:, None], c[None, :])
    margin = max(taps.shape) // 2 + 1
    full = fftconvolve(np.pad(x, margin, PAD_MODES[boundary]), taps)
    indices = [
        compute_positions(n, stride) + margin - o[0] for n, o in zip(x.shape, (r, c), strict=True)
    ]
    return full[np.ix_(*(np.rint(p).astype(int) for p in indices))]


def compute_positions(n, stride):
    m = -(-n // stride)
    return (n - 1) / 2 + (np.arange(m) - (m - 1) / 2) * stride


def make_gaussian(deviation, dilation=1):
    def sample_filter(r, c):
        g = np.exp(-(r**2 + c**2) / (2 * (deviation * dilation) ** 2))
        g = g if dilation == 1 else g * (r % dilation == 0) * (c % dilation == 0)
        return g / g.sum()

    return sample_filter


def compute_dft(sample_filter, radius, size=256):
    o = np.arange(-int(radius) - 1, int(radius) + 2)
    periodised = np.zeros((size, size), complex)
    np.add.at(periodised, (o[:, None] % size, o % size), sample_filter(o[:, None], o[None, :]))
    return np.fft.fft2(periodised)


@dataclass(frozen=True)
class ReferenceNetwork:
    scales: int
    orientations: int = 8
    wavelet: str = "morlet"
    per_octave: int = 1
    boundary: str = "symmetric"
    oversampling: object = 0
    paths: str = "increasing"
    sigma: float | None = None
    xi: float | None = None
    slant: float | None = None

    # Filters. `j` counts octaves above the signal's own pixels, and may be fractional.

    def compute_parameters(self, j):
        q = self.per_octave
        sigma, xi = self.sigma or 0.8 * q**0.5, self.xi or (1 + 2 ** (-1 / q)) * np.pi / 2
        return sigma * 2**j, xi / 2**j, self.slant or 4 / self.orientations

    def compute_radius(self, j):
        sigma, _, slant = self.compute_parameters(j)
        return 8 * sigma * max(1, 1 / slant)

    def make_morlet(self, j, t, zero_sum=True, radius=np.inf, dilation=1):
        sigma, xi, s = self.compute_parameters(j)
        theta = t * np.pi / self.orientations

        def sample_filter(r, c):
            r, c = r / dilation, c / dilation
            a, b = c * np.cos(theta) + r * np.sin(theta), -c * np.sin(theta) + r * np.cos(theta)
            g = np.exp(-(a**2 + s**2 * b**2) / (2 * sigma**2))
            if radius < np.inf:
                g = g * (abs(r) <= radius) * (abs(c) <= radius) * (r % 1 == 0) * (c % 1 == 0)
            beta = (g * np.exp(1j * xi * a)).sum() / g.sum() if zero_sum else 0
            return s / (2 * np.pi * sigma**2) * g * (np.exp(1j * xi * a) - beta)

        return sample_filter

    def make_small_wavelet(self, j, t, dilation):
        radius = max(3, round(3.75 * self.compute_parameters(j)[0]))
        return self.make_morlet(j, t, radius=radius, dilation=dilation), radius * dilation

    def sample_cauchy(self, j, t, wr, wc):
        theta, half, xi = (
            t * np.pi / self.orientations,
            np.pi / self.orientations,
            self.compute_parameters(j)[1],
        )

        def evaluate_formula(wr, wc):
            def project_onto(angle):
                return wc * np.cos(angle) + wr * np.sin(angle)

            first, second = (
                project_onto(theta - half + np.pi / 2),
                project_onto(theta + half - np.pi / 2),
            )
            inside = (first > 0) & (second > 0)
            return inside * (first * second) ** 4 * np.exp(-8 * inside * project_onto(theta) / xi)

        return evaluate_formula(wr, wc) / evaluate_formula(xi * np.sin(theta), xi * np.cos(theta))

    @cache  # noqa: B019
    def compute_gain(self):
        wavelets = []
        window = compute_dft(make_gaussian(0.8 * 2 ** (self.scales - 1)), 4 * 2**self.scales)
        w = 2 * np.pi * np.fft.fftfreq(256)
        cascade = [np.ones((256, 256))]
        for i in range(self.scales * (self.wavelet == "filter_bank")):
            window = cascade[-1] * compute_dft(make_gaussian(0.8, 2**i), 7 * 2**i)
            cascade.append(window)
        for j, t in product(range(self.scales * self.per_octave), range(self.orientations)):
            octaves = j / self.per_octave
            if self.wavelet == "cauchy":
                wavelets.append(self.sample_cauchy(octaves, t, w[:, None], w))
            elif self.wavelet == "filter_bank":
                full_octaves = j // self.per_octave
                wavelets.append(
                    cascade[full_octaves]
                    * compute_dft(
                        *self.make_small_wavelet(octaves - full_octaves, t, 2**full_octaves)
                    )
                )
            else:
                wavelets.append(
                    compute_dft(self.make_morlet(octaves, t), self.compute_radius(octaves))
                )
        energy = (np.abs(wavelets) ** 2).sum(axis=0)
        energy = (energy + np.roll(energy[::-1, ::-1], 1, (0, 1))) / 2
        in_passband = energy > 1e-13
        return np.sqrt(np.min((1 - np.abs(window[in_passband]) ** 2) / energy[in_passband]))

    # Convolutions of a map that lies at `level`: one sample every 2**level pixels.

    def get_level(self, j):
        return (
            0 if self.oversampling == "full" else max(0, j // self.per_octave - self.oversampling)
        )

    def apply_cascade(self, x, stages, halvings):
        for stage in range(stages):
            dilation = 2 ** max(0, stage - halvings)
            stride = 2 if stage < halvings else 1
            x = convolve(x, make_gaussian(0.8, dilation), 7 * dilation, stride, self.boundary)
        return x

    def apply_wavelet(self, x, level, j, t):
        octaves, halvings = j / self.per_octave - level, self.get_level(j) - level
        if self.wavelet == "cauchy":
            return self.compute_gain() * self.convolve_by_dft(x, octaves, t, 2**halvings)
        if self.wavelet == "filter_bank":
            full_octaves = j // self.per_octave - level
            small = self.make_small_wavelet(
                octaves - full_octaves, t, 2 ** (full_octaves - halvings)
            )
            return self.compute_gain() * convolve(
                self.apply_cascade(x, full_octaves, halvings), *small, 1, self.boundary
            )
        sample_filter = self.make_morlet(octaves, t, self.wavelet == "morlet")
        return self.compute_gain() * convolve(
            x, sample_filter, self.compute_radius(octaves), 2**halvings, self.boundary
        )

    def convolve_by_dft(self, x, j, t, stride):
        pads = [(0, 0 if self.boundary == "periodic" else n) for n in x.shape]
        spectrum = np.fft.fft2(np.pad(x, pads, PAD_MODES[self.boundary]))
        waves, ks = [], [np.arange(-(p // 2), p // 2 + 1) for p in spectrum.shape]
        for n, p, k in zip(x.shape, spectrum.shape, ks, strict=True):
            multiplicity = 1 + (2 * abs(k) == p)  # +pi and -pi each take half
            waves.append(
                np.exp(2j * np.pi * np.outer(compute_positions(n, stride), k) / p)
                / p
                / multiplicity
            )
        wr, wc = (2 * np.pi * k / p for k, p in zip(ks, spectrum.shape, strict=True))
        return (
            waves[0]
            @ (spectrum[np.ix_(*ks)] * self.sample_cauchy(j, t, wr[:, None], wc))
            @ waves[1].T
        )

    def apply_window(self, x, level):
        halvings = self.get_level(self.scales * self.per_octave) - level
        if self.wavelet == "filter_bank":
            return self.apply_cascade(x, self.scales - level, halvings)
        deviation = 0.8 * 2.0 ** (self.scales - 1 - level)
        return convolve(x, make_gaussian(deviation), 8 * deviation, 2**halvings, self.boundary)

    # Networks. A path is a tuple of (label, value) pairs.

    def can_follow(self, path, j):
        last = get_last_scale(path)
        return (
            last is None
            or {"increasing": j > last, "non_decreasing": j >= last, "all": True}[self.paths]
        )

    def get_path_level(self, path):
        return self.get_level(get_last_scale(path) or 0)

    def list_next_scales(self, path):
        return [j for j in range(self.scales * self.per_octave) if self.can_follow(path, j)]

    def apply_spatial(self, layer, m):
        return {
            (*path, (f"j{m}", j), (f"theta{m}", t)): abs(
                self.apply_wavelet(x, self.get_path_level(path), j, t)
            )
            for path, x in layer.items()
            for j in self.list_next_scales(path)
            for t in range(self.orientations)
        }

    def apply_se2(self, layer, m, scales=None):
        c, window_scale = self.orientations, self.scales * self.per_octave
        chi, result = make_angular_filters(2 * c, scales), {}
        for path, orbit in group_by_orbit(layer).items():
            level, circle = self.get_path_level(path), [orbit[t % len(orbit)] for t in range(2 * c)]
            for j, t2 in product(self.list_next_scales(path), range(c)):
                b = [self.apply_wavelet(x, level, j, t + t2) for t, x in enumerate(circle)]
                result |= filter_along_angle(
                    b, chi, (*path, (f"j{m}", j), (f"theta{m}", t2)), f"k{m}"
                )
            if self.can_follow(path, window_scale):
                smooth = [self.apply_window(x, level) for x in circle]
                result |= filter_along_angle(
                    smooth, chi[:-1], (*path, (f"j{m}", window_scale)), f"k{m}"
                )
        return result

    def apply_product(self, layer, m, scales=None):
        chi, result = make_angular_filters(self.orientations, scales), {}
        opposite = np.roll(chi[:, ::-1], 1, axis=1)
        for path, orbit in group_by_orbit(layer).items():
            for j, t2 in product(self.list_next_scales(path), range(self.orientations)):
                b = [self.apply_wavelet(x, self.get_path_level(path), j, t2) for x in orbit]
                extended_path = (*path, (f"j{m}", j), (f"theta{m}", t2))
                for spin, filters in ((1, chi[:-1] / 2**0.5), (-1, opposite[:-1] / 2**0.5)):
                    result |= filter_along_angle(
                        b, filters, (*extended_path, (f"spin{m}", spin)), f"k{m}"
                    )
                result |= filter_along_angle(
                    b, chi[-1:], (*extended_path, (f"spin{m}", 0)), f"k{m}", len(chi) - 1
                )
        return result

    def compute_moduli(self, x, kind="translation", order=2, angular_scales=None):
        layers = [{(): np.asarray(x, float)}]
        for m in range(1, order + 1):
            apply_layer = {"joint": self.apply_se2, "product": self.apply_product}.get(
                kind if m > 1 else None
            )
            layers.append(
                apply_layer(layers[-1], m, angular_scales)
                if apply_layer
                else self.apply_spatial(layers[-1], m)
            )
        return layers

    def compute_scattering(
        self, x, kind="translation", order=2, average="window", angular_scales=None
    ):
        """Return the coefficients by their labels, which are frozensets."""
        result = {}
        for layer in self.compute_moduli(x, kind, order, angular_scales):
            layer = average_orbits(layer) if kind == "joint" else layer
            for path, u in layer.items():
                result[path] = (
                    u.mean()
                    if average == "global"
                    else self.apply_window(u, self.get_path_level(path))
                )
        if kind == "separable" and order:
            layer = {
                make_angles_relative(path, self.orientations): s
                for path, s in result.items()
                if path
            }
            result = {(): result[()]} | average_orbits(layer)
            chi = make_angular_filters(self.orientations, angular_scales)[:-1]
            for m in (1, 2):
                parts = [
                    filter_along_angle(o, chi, p, f"orbit_k{m}")
                    for p, o in group_by_orbit(layer).items()
                ]
                layer = {path: u for piece in parts for path, u in piece.items()}
                result |= average_orbits(layer)
        return {frozenset(path): value for path, value in result.items()}


def get_last_scale(path):
    return next((value for name, value in reversed(path) if name[0] == "j"), None)


def make_angles_relative(path, orientations):
    first = dict(path)["theta1"]
    later = {name for name, _ in path if name.startswith("theta")} - {"theta1"}
    return tuple((name, (v - first) % orientations if name in later else v) for name, v in path)


def group_by_orbit(layer):
    """Return the maps of each path without theta1, in the order of theta1."""
    result = {}
    for path, x in sorted(layer.items(), key=lambda item: dict(item[0]).get("theta1", 0)):
        result.setdefault(tuple(pair for pair in path if pair[0] != "theta1"), []).append(x)
    return result


def average_orbits(layer):
    return {path: np.mean(orbit, axis=0) for path, orbit in group_by_orbit(layer).items()}


def filter_along_angle(circle, filters, path, label, first=0):
    spectrum = np.moveaxis(np.fft.fft(circle, axis=0), 0, -1)
    return {
        (*path, (label, k), ("theta1", t)): u
        for k, chi in enumerate(filters, first)
        for t, u in enumerate(np.moveaxis(abs(np.fft.ifft(spectrum * chi)), -1, 0))
    }


def make_angular_filters(n, scales=None):
    """Return the DFTs of the K wavelets, then that of the window."""
    scales, m = scales or int(np.log2(n)) - 1, np.arange(n)

    def sample_gaussian(m, tau, eta):
        return sum(
            np.exp(-(tau**2) * (2 * np.pi * (m / n - p) - eta) ** 2 / 2) for p in range(-9, 10)
        )

    chi = []
    for k in range(scales):
        tau, eta = 2**k * 2 / 3**0.5, 2.0**-k * 3 * np.pi / 4
        chi.append(
            sample_gaussian(m, tau, eta) - sample_gaussian(0, tau, eta) * sample_gaussian(m, tau, 0)
        )
    window = sample_gaussian(m, 2 ** (scales - 1) / 3**0.5, 0) / sample_gaussian(
        0, 2 ** (scales - 1) / 3**0.5, 0
    )
    energy = sum(f**2 + f[-m] ** 2 for f in chi) / 2
    gain = np.sqrt(min((1 - window[1:] ** 2) / energy[1:]))
    return np.array([*(gain * f for f in chi), window])


# Statistics of fields, at full resolution. `bank` is a ReferenceNetwork. Each result is a dict of
# arrays whose axes are the scales and then the angles, such as (j1, j2, theta1, theta2). Entries
# whose scales are not in non-decreasing order are NaN.


def convolve_with_scale(bank, x, j, angles=None):
    """Return x * psi for each wavelet of scale `j`, with shape (orientations, H, W)."""
    bank = replace(bank, oversampling="full")
    return np.array([bank.apply_wavelet(x, 0, j, t) for t in angles or range(bank.orientations)])


def convolve_with_bank(bank, x, angles=None):
    """Return x * psi for each wavelet, with shape (scales, orientations, H, W)."""
    x, scales = np.asarray(x, float), range(bank.scales * bank.per_octave)
    return np.array([convolve_with_scale(bank, x, j, angles) for j in scales])


def compute_moments(bank, x, weight=None):
    """Return S1, S2, S1_iso, S2_iso, s21 and s22. `weight` weights the means, and only those."""
    weight = np.ones(np.shape(x)) if weight is None else weight
    u = abs(convolve_with_bank(bank, x))
    scale_count, angle_count = u.shape[:2]
    s1 = (u * weight).sum(axis=(-2, -1)) / weight.sum()
    s2 = np.full((scale_count, scale_count, angle_count, angle_count), np.nan)
    for j1, t1 in np.ndindex(scale_count, angle_count):
        for j2 in range(j1, scale_count):
            u2 = abs(convolve_with_scale(bank, u[j1, t1], j2))
            s2[j1, j2, t1] = (u2 * weight).sum(axis=(-2, -1)) / weight.sum()
    s1_iso, s2_iso = average_rotations(s1, 1), average_rotations(s2, 2)
    return {
        "S1": s1,
        "S2": s2,
        "S1_iso": s1_iso,
        "S2_iso": s2_iso,
        "s21": s2_iso.mean(axis=2) / s1_iso[:, None],
        "s22": s2_iso[..., 0] / s2_iso[..., angle_count // 2],
    }


def compute_covariances(bank, x, y=None, normalize="none", angles=None, band_limited=False):
    """Return S1, P00, P11, C01, C11 and Corr00, and the isotropic reductions, such as C01_iso.

    The unconjugated factors come from `x` and the conjugated ones from `y`, which defaults to `x`.
    S1, P00 and P11 are those of `x`. `normalize` is "none", "p00" or "p11", and applies to C01 and
    C11. `angles` lists the wavelets' angle indices. `band_limited` truncates the spectrum of the
    last wavelet, for a periodic boundary.
    """
    wx = convolve_with_bank(bank, x, angles)
    wy = wx if y is None else convolve_with_bank(bank, y, angles)
    scale_count, angle_count = wx.shape[:2]
    pixel_count = wx[0, 0].size

    def truncate(z, j):
        return truncate_spectrum(z, j) if band_limited else z

    def convolve_moduli(w, j):
        """Return |w| * psi at scale `j`, with the axes (j1 <= j, theta1, theta, H, W)."""
        maps = [[convolve_with_scale(bank, abs(z), j, angles) for z in row] for row in w[: j + 1]]
        return truncate(np.array(maps), j)

    p11x, p11y = np.full((2, *[scale_count] * 2, *[angle_count] * 2), np.nan)
    c01 = np.full(p11x.shape, np.nan, complex)
    c11 = np.full((*[scale_count] * 3, *[angle_count] * 3), np.nan, complex)
    centred = abs(wy) - abs(wy).mean(axis=(-2, -1), keepdims=True)
    for j in range(scale_count):
        vx = convolve_moduli(wx, j)
        vy = vx if y is None else convolve_moduli(wy, j)
        p11x[: j + 1, j], p11y[: j + 1, j] = (compute_power(v) for v in (vx, vy))
        for j1 in range(j + 1):
            c01[j1, j] = np.einsum("brc,arc->ab", truncate(wx[j], j), centred[j1]) / pixel_count
            for j2 in range(j1, j + 1):
                c11[j1, j2, j] = np.einsum("adrc,bdrc->abd", vx[j1], vy[j2].conj()) / pixel_count

    p00x, p00y = compute_power(wx), compute_power(wy)
    if normalize != "none":
        # The divisors' factors have the axes (j1, last j, theta1, last theta).
        px, py = {
            "p00": [np.broadcast_to(p[:, None, :, None], p11x.shape) for p in (p00x, p00y)],
            "p11": [p11x, p11y],
        }[normalize]
        c01 = c01 * (p00x[None, :, None, :] * py) ** -0.5
        c11 = c11 * (px[:, None, :, :, None, :] * py[None, :, :, None, :, :]) ** -0.5
    result = {
        "S1": abs(wx).mean(axis=(-2, -1)),
        "P00": p00x,
        "P11": p11x,
        "C01": c01,
        "C11": c11,
        "Corr00": (wx * wy.conj()).mean(axis=(-2, -1)) / np.sqrt(p00x * p00y),
    }
    return result | {f"{key}_iso": average_rotations(v, v.ndim // 2) for key, v in result.items()}


def compute_power(z):
    return (abs(z) ** 2).mean(axis=(-2, -1))


def average_rotations(values, angle_axis_count):
    """Return the real part's mean over theta1, with the later angles relative to theta1."""
    first_axis = values.ndim - angle_axis_count
    later_axes = tuple(range(first_axis, values.ndim - 1))
    rotations = np.moveaxis(values.real, first_axis, 0)
    return np.mean(
        [np.roll(v, -t, later_axes) if later_axes else v for t, v in enumerate(rotations)], axis=0
    )


def truncate_spectrum(z, j):
    """Return `z` without the frequencies outside the band of scale `j` on its last two axes."""
    in_band = []
    for n in z.shape[-2:]:
        k, limit = np.rint(np.fft.fftfreq(n) * n), max(8, min(-(-n // 2**j), n // 2))
        in_band.append((-limit <= k) & (k < limit + n % 2))
    return np.fft.ifft2(np.fft.fft2(z) * np.outer(*in_band))
