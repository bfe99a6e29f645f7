"""Frequency-domain equivalents of `conv2d` without padding or stride. They need fewer operations for 7x7 kernels."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def convolve_fft(x: Tensor, weights: Tensor) -> Tensor:
    """Return `conv2d(x, weights)` by 2-D FFT, which is efficient for large training batches on a CPU."""
    size = x.shape[2:]
    input_spectra = torch.fft.rfft2(x).flatten(2).flatten(0, 1).T.contiguous().unflatten(1, x.shape[:2])
    kernel_spectra = torch.fft.rfft2(weights, size).conj().flatten(2).permute(2, 1, 0).contiguous()
    output_spectra = (input_spectra @ kernel_spectra).permute(1, 2, 0).unflatten(2, (size[0], -1))
    circular = torch.fft.irfft2(output_spectra, size)
    return circular[..., : 1 - weights.shape[2], : 1 - weights.shape[3]].contiguous(memory_format=torch.channels_last)


def convolve_row_dft(x: Tensor, weights: Tensor) -> Tensor:
    """Return `conv2d(x, weights)` by a DFT of each row. The width of `x` must be even.

    It uses only real matrix products and one grouped convolution, which ONNX Runtime supports. ONNX Runtime
    constant-folds the spectra of `weights` at load time.
    """
    out_channels, in_channels, _, kernel_width = weights.shape
    height, width = x.shape[2:]
    basis, inverse_basis = _build_dft_bases(width)
    # ONNX Runtime's fast kernels need multiples of 16 channels, and each channel splits into real and imaginary.
    x, weights = (functional.pad(tensor, (0, 0, 0, 0, 0, -in_channels % 8)) for tensor in (x, weights))
    kernel_spectra = basis[:, :kernel_width] @ weights.flatten(0, 2).T
    real, imaginary = kernel_spectra.reshape(-1, 2, *weights.shape[:3]).unbind(1)
    kernels = torch.cat([torch.cat([real, imaginary], dim=2), torch.cat([-imaginary, real], dim=2)], dim=1)
    input_spectra = (basis @ x.flatten(1, 2).mT).reshape(x.shape[0], -1, 1, height)
    output_spectra = functional.conv2d(input_spectra, kernels.flatten(0, 1).unsqueeze(2), groups=len(basis) // 2)
    rows = output_spectra.reshape(x.shape[0], len(basis), -1).mT @ inverse_basis[:, : width - kernel_width + 1]
    return rows.unflatten(1, (out_channels, -1))


def _build_dft_bases(width: int) -> tuple[Tensor, Tensor]:
    """Return the forward and inverse real DFT matrices, shape (width + 2, width), with two rows per frequency."""
    angles = 2 * np.pi / width * np.outer(np.arange(width // 2 + 1), np.arange(width))
    basis = np.stack([np.cos(angles), -np.sin(angles)], axis=1).astype(np.float32)
    inverse_basis = basis / width
    inverse_basis[1:-1] *= 2  # accounts for the omitted negative frequencies
    return torch.from_numpy(basis).flatten(0, 1), torch.from_numpy(inverse_basis).flatten(0, 1)
