"""The cost of each kind of operation on each runtime. Only the ratios affect a plan."""

import math
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class CostCoefficients:
    """Times are nanoseconds in float32, on one core or on a whole GPU."""

    node_overhead: float
    matmul_call: float
    matmul_multiply_add: float
    matmul_output_element: float
    matmul_ragged_row: float  # for each row whose length is not a multiple of the lane count
    conv_multiply_add: float
    conv_patch_element: float  # gathering one input element for one output position
    copy_element: float
    copy_run: float  # the overhead of one contiguous run of elements
    transpose_element: float
    arithmetic_element: float
    arithmetic_run: float
    sqrt_element: float
    log_element: float
    # A constant is read on each run, and adds to the file size and the compile time.
    constant_byte: float = 0.05
    # The extra cost of each byte of a value, for each doubling of its size past `cache_bytes`.
    uncached_byte: float = 0.008
    cache_bytes: int = 4 << 20
    # The fraction of a wavelet step's time that is worth one megabyte past its constant budget.
    excess_megabyte_penalty: float = 0

    # A chunk has enough samples to fill the vector lanes and to amortise the overhead of each node,
    # and few enough to stay in the cache.
    chunk_samples: int = 24_000
    max_chunk_size: int = 64
    single_image_ratio: float = 0.25  # images run singly, for each image run in a full chunk
    # From this length, an axis uses an even-odd decomposition: half the products, one more pass.
    min_even_odd_length: int = 33
    supports_convolution: bool = True  # the array API has no convolution

    def choose_chunk_size(self, sample_count: int) -> int:
        """Return the number of images, of `sample_count` samples each, to run at once."""
        doublings = max(0, round(math.log2(self.chunk_samples / sample_count)))
        return min(1 << doublings, self.max_chunk_size)


# Fitted to the times of single nodes on AVX2. Products count a little less, as AVX-512 halves them.
ONNXRUNTIME = CostCoefficients(
    node_overhead=1500,
    matmul_call=120,
    matmul_multiply_add=0.019,
    matmul_output_element=0.05,
    matmul_ragged_row=0.6,
    conv_multiply_add=0.024,
    conv_patch_element=0,
    copy_element=0.15,
    copy_run=5,
    transpose_element=0.21,
    arithmetic_element=0.16,
    arithmetic_run=12,
    sqrt_element=0.39,
    log_element=2,
    excess_megabyte_penalty=0.1,
)
NUMPY = CostCoefficients(
    node_overhead=3000,
    matmul_call=60,
    matmul_multiply_add=0.021,
    matmul_output_element=0.17,
    matmul_ragged_row=0,
    conv_multiply_add=0.023,
    conv_patch_element=0.3,
    copy_element=0.15,
    copy_run=5,
    transpose_element=0.55,
    arithmetic_element=0.14,
    arithmetic_run=4,
    sqrt_element=0.4,
    log_element=1.2,
    uncached_byte=0.014,
)
# PyTorch and JAX. The gradient of a gather or a slice fills a whole array, so row blocks are few.
AUTODIFF = replace(
    NUMPY,
    node_overhead=8000,
    copy_element=0.3,
    copy_run=10,
    cache_bytes=16 << 20,
    chunk_samples=100_000,
    max_chunk_size=128,
    supports_convolution=False,
)
# A kernel launch costs as much as 1e8 multiply-adds, which favours few, large operations. Row
# blocks only keep each value within WebGPU's binding size limit.
GPU = CostCoefficients(
    node_overhead=8000,
    matmul_call=4,
    matmul_multiply_add=0.00006,
    matmul_output_element=0.004,
    matmul_ragged_row=0,
    conv_multiply_add=0.0001,
    conv_patch_element=0.001,
    copy_element=0.005,
    copy_run=0.01,
    transpose_element=0.005,
    arithmetic_element=0.005,
    arithmetic_run=0,
    sqrt_element=0.004,
    log_element=0.004,
    constant_byte=0.002,
    uncached_byte=0,
    cache_bytes=256 << 20,
    chunk_samples=1 << 20,
    max_chunk_size=1024,
    single_image_ratio=0,
    min_even_odd_length=512,
)
AUTODIFF_GPU = replace(GPU, supports_convolution=False)
