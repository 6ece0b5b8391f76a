"""Fourier transforms. They run in float64, so that a frequency which is absent is zero beside a strong one."""

from __future__ import annotations

import torch

from ._table import Known, Tensor, only, op


@op("DFT")
def transform(x: Tensor, length: Known = None, axis: Known = -2, *, inverse: int, onesided: int) -> Tensor:
    """The last axis has the real part, and perhaps the imaginary one."""
    function = ((torch.fft.fft, torch.fft.rfft), (torch.fft.ifft, torch.fft.irfft))[inverse][onesided]
    y = x.double()[..., 0] if x.shape[-1] == 1 else torch.complex(*x.double().unbind(-1))
    y = function(y, only(length), range(x.dim())[only(axis)])
    return (torch.view_as_real(y.resolve_conj()) if y.is_complex() else y[..., None]).to(x.dtype)


@op("STFT")
def short_time_transform(
    x: Tensor, step: Known, window: Tensor = None, length: Known = None, *, onesided: int
) -> Tensor:
    x = x if x.dim() == 3 else x[..., None]
    length = window.shape[0] if length is None else only(length)
    starts = torch.arange((x.shape[1] - length) // only(step) + 1, device=x.device) * only(step)
    frames = x[:, starts[:, None] + torch.arange(length, device=x.device)]
    return transform(frames if window is None else frames * window[:, None], inverse=0, onesided=onesided)
