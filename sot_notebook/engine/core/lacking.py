"""The attributes of Paddle's Tensor that the engine's lacks, each with an error that says so.

They are listed because a `__getattr__` would slow every read of a tensor's attributes.
"""

from typing import NoReturn

from sot_notebook.engine.surface import missing_name

_NAMES = """
    acos_ acosh_ add_n addmm_ angle apply apply_ argwhere as_complex as_real as_strided asin_ asinh_
    atan_ atanh_ atleast_1d atleast_2d atleast_3d baddbmm baddbmm_ bernoulli_ bfloat16 bitwise_and_
    bitwise_invert bitwise_invert_ bitwise_left_shift bitwise_left_shift_ bitwise_not_ bitwise_or_
    bitwise_right_shift bitwise_right_shift_ bitwise_xor_ block block_diag broadcast_shape
    broadcast_shapes broadcast_tensors byte cast_ cauchy_ cdouble cfloat char cholesky
    cholesky_inverse cholesky_solve clamp_ coalesce cols combinations complex128 complex64 concat
    cond conj copysign copysign_ corrcoef cosh_ cov create_parameter create_tensor crows cummax
    cummin cumprod_ cumsum_ cumulative_trapezoid data_ptr deg2rad dense_dim device diagflat
    diagonal_scatter digamma digamma_ div div_ dsplit eig eigvals eigvalsh eq equal_ erfinv erfinv_
    exponential_ fill_diagonal_ fill_diagonal_tensor fill_diagonal_tensor_ float16 float32 float64
    floor_divide_ floor_mod_ fmax fmin frac_ frexp gammainc gammainc_ gammaincc gammaincc_ gammaln
    gammaln_ gcd gcd_ ge geometric_ get_device get_map_tensor get_selected_rows get_strides
    get_tensor grad_ gradient greater greater_equal_ greater_than_ gt heaviside histogram
    histogram_bin_edges histogramdd householder_product hsplit hypot hypot_ i0 i0_ i0e i1 i1e imag
    increment index_fill index_fill_ indices inner int16 int32 int64 int8 inverse is_coalesced
    is_complex is_contiguous is_cuda is_dense is_dist is_empty is_integer is_same_shape
    is_selected_rows is_sparse is_sparse_coo is_sparse_csr is_tensor isin isneginf isposinf isreal
    istft itemsize kron kthvalue layout lcm lcm_ ldexp ldexp_ le less less_ less_equal_ less_than_
    lgamma lgamma_ log10_ log1p_ log2_ log_normal_ logcumsumexp logical_and_ logical_not_
    logical_or_ logical_xor_ logit_ lstsq lt lu lu_unpack masked_scatter masked_scatter_
    matrix_power matrix_transpose mod_ mode msort mul mul_ multi_dot multigammaln multigammaln_
    multiplex nan_to_num_ nanmedian nanquantile narrow ndimension ne negative new_empty nextafter
    nnz not_equal_ num_shard offset ormqr pca_lowrank pin_memory pinv placements polar polygamma
    polygamma_ process_mesh qr quantile rad2deg random_ rank ravel real reconstruct_from_ reduce_as
    renorm renorm_ resize_ reverse rot90 rows scatter_add scatter_add_ scatter_nd scatter_reduce
    select_scatter set_ set_string_list set_tensor set_vocab sgn shard_index short signbit sinc
    sinc_ sinh_ slice_scatter slogdet softmax solve sparse_dim split_with_sizes stack stanh stft
    stride strides sub sub_ svd_lowrank swapaxes swapdims t_ take take_along_dim tan_ tensor_split
    tensordot to_dense to_sparse_coo to_sparse_csr top_p_sampling transpose_ trapezoid true_divide
    trunc_ type uint8 unfold unique_consecutive value values vander view_as_complex view_as_real
    vsplit where_
"""


class Lacking:
    """Tensor's base class, which explains each method of Paddle's that the engine lacks.

    A method that Tensor gains takes precedence, as does a user's attribute.
    """

    __slots__ = ()

    def __dir__(self) -> list[str]:
        kind = type(self)
        present = {name for base in kind.__mro__ if base is not Lacking for name in vars(base)}
        return [*present, *(vars(self).keys() - present)]


class _Refusal:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tensor: object, kind: type) -> NoReturn:
        raise missing_name("paddle.Tensor", self._name, ())


for _name in _NAMES.split():
    setattr(Lacking, _name, _Refusal(_name))
