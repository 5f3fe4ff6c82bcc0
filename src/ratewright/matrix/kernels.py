"""Compiled loops for X b, X' r and X' W X.

X is a sum of lookup blocks and dense columns. Block s is diag(z_s) E_s B_s, where E_s has a 1 in each row at
that row's code, B_s holds the row of X for each code, and z_s is an optional multiplier column. A product
therefore makes one pass over the rows for each block, and does the rest of its work once for each code.

The kernels share these arguments:

codes
    The codes, with shape (coded variables, rows).
addresses
    The address of each float column. One compiled signature then reads any number of columns in place.
descriptors, columns, values, dense_columns, local_columns, column_map, pair_plans
    The fields of `PackedBlocks`.
table, scaled, partial_product, row
    Scratch space. The caller allocates every array, which keeps compilation short.
"""

from typing import Any

import numba
from numba.extending import intrinsic

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.execution.jit import compile_kernel

# The strategies for a pair of blocks, which `accumulate_block_gram` describes.
SAME_CODE, CROSS_TABLE, EXPAND_ONE, EXPAND_BOTH = range(4)
# Few enough rows for all the dense columns to stay in cache.
_TILE_ROWS = 1024


@intrinsic  # type: ignore[untyped-decorator]
def _as_pointer(typing_context: Any, address: Any) -> Any:
    """Cast an integer address to a pointer to float64."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(numba.float64)(address), generate_code


@compile_kernel
def _scale_weights(
    weights: FloatArray, addresses: IntArray, multiplier_index: int, out: FloatArray
) -> FloatArray:
    """Return weights * z in `out`, or `weights` itself for a block with no multiplier z."""
    if multiplier_index < 0:
        return weights
    multiplier = _as_pointer(addresses[multiplier_index])
    for i in range(len(weights)):
        out[i] = weights[i] * multiplier[i]
    return out


@compile_kernel
def _fill_zeros(values: FloatArray, count: int) -> None:
    for i in range(count):
        values[i] = 0.0


@compile_kernel
def _fill_histogram(code: IntArray, weights: FloatArray, level_count: int, out: FloatArray) -> None:
    """Set out[:level_count] = E' weights.

    Four partial histograms break the store-to-load dependency between adjacent rows with the same code.
    """
    _fill_zeros(out, 4 * level_count)
    row_count = len(code)
    second = out[level_count:]
    third = out[2 * level_count :]
    fourth = out[3 * level_count :]
    for i in range(row_count // 4):
        out[code[4 * i]] += weights[4 * i]
        second[code[4 * i + 1]] += weights[4 * i + 1]
        third[code[4 * i + 2]] += weights[4 * i + 2]
        fourth[code[4 * i + 3]] += weights[4 * i + 3]
    for i in range(row_count - row_count % 4, row_count):
        out[code[i]] += weights[i]
    for level in range(level_count):
        out[level] += second[level] + third[level] + fourth[level]


@compile_kernel
def accumulate_matvec(
    codes: IntArray,
    addresses: IntArray,
    descriptors: IntArray,
    columns: IntArray,
    values: FloatArray,
    dense_columns: IntArray,
    beta: FloatArray,
    table: FloatArray,
    out: FloatArray,
) -> None:
    """Compute out += X beta. A block adds z * (B beta)[code]."""
    for s in range(len(descriptors)):
        code_index, multiplier_index, level_count, width, start = descriptors[s, :5]
        for level in range(level_count):
            total = 0.0
            for k in range(start + level * width, start + (level + 1) * width):
                total += values[k] * beta[columns[k]]
            table[level] = total
        code = codes[code_index]
        if multiplier_index < 0:
            for i in range(len(out)):
                out[i] += table[code[i]]
        else:
            multiplier = _as_pointer(addresses[multiplier_index])
            for i in range(len(out)):
                out[i] += table[code[i]] * multiplier[i]
    for d in range(len(dense_columns)):
        x = _as_pointer(addresses[dense_columns[d, 0]])
        coefficient = beta[dense_columns[d, 1]]
        if coefficient != 0:
            for i in range(len(out)):
                out[i] += coefficient * x[i]


@compile_kernel
def accumulate_rmatvec(
    codes: IntArray,
    addresses: IntArray,
    descriptors: IntArray,
    columns: IntArray,
    values: FloatArray,
    dense_columns: IntArray,
    vector: FloatArray,
    table: FloatArray,
    scaled: FloatArray,
    out: FloatArray,
) -> None:
    """Compute out += X' vector. A block adds B' (E' (z * vector))."""
    for s in range(len(descriptors)):
        code_index, multiplier_index, level_count, width, start = descriptors[s, :5]
        weights = _scale_weights(vector, addresses, multiplier_index, scaled)
        _fill_histogram(codes[code_index], weights, level_count, table)
        for level in range(level_count):
            for k in range(start + level * width, start + (level + 1) * width):
                out[columns[k]] += values[k] * table[level]
    for d in range(len(dense_columns)):
        x = _as_pointer(addresses[dense_columns[d, 0]])
        total = 0.0
        for i in range(len(vector)):
            total += vector[i] * x[i]
        out[dense_columns[d, 1]] += total


@compile_kernel
def accumulate_block_gram(
    codes: IntArray,
    addresses: IntArray,
    descriptors: IntArray,
    columns: IntArray,
    values: FloatArray,
    local_columns: IntArray,
    column_map: IntArray,
    pair_plans: IntArray,
    row_weights: FloatArray,
    table: FloatArray,
    partial_product: FloatArray,
    scaled: FloatArray,
    out: FloatArray,
) -> None:
    """Compute out += B_t' C B_s for each pair of blocks, halved where s equals t.

    C = E_t' diag(row_weights * z_s * z_t) E_s cross-tabulates the weights by the two codes. The strategies:

    - SAME_CODE: C is diagonal, so it is a histogram.
    - CROSS_TABLE: form C, then `partial_product` = B_t' C, then multiply by B_s.
    - EXPAND_ONE: sum `partial_product` over the rows, because C would be too large.
    - EXPAND_BOTH: add each row's outer product, because `partial_product` would be too large as well.
    """
    row_count = len(row_weights)
    for pair in range(len(pair_plans)):
        s, t, strategy = pair_plans[pair]
        code_index_s, multiplier_s, level_count_s, width_s, start_s = descriptors[s, :5]
        code_index_t, multiplier_t, level_count_t, width_t, start_t, map_start, map_length = descriptors[t]
        code_s = codes[code_index_s]
        code_t = codes[code_index_t]
        weights = _scale_weights(row_weights, addresses, multiplier_s, scaled)
        weights = _scale_weights(weights, addresses, multiplier_t, scaled)
        if strategy in (SAME_CODE, EXPAND_BOTH):
            by_level = strategy == SAME_CODE
            if by_level:
                _fill_histogram(code_s, weights, level_count_s, table)
            for i in range(level_count_s if by_level else row_count):
                weight = table[i] * (0.5 if s == t else 1.0) if by_level else weights[i]
                first_s = start_s + (i if by_level else numba.int64(code_s[i])) * width_s
                first_t = start_t + (i if by_level else numba.int64(code_t[i])) * width_t
                for k in range(first_t, first_t + width_t):
                    if values[k] != 0 and weight != 0:
                        target = out[columns[k]]
                        factor = weight * values[k]
                        for m in range(first_s, first_s + width_s):
                            target[columns[m]] += factor * values[m]
            continue
        _fill_zeros(partial_product, map_length * level_count_s)
        if strategy == CROSS_TABLE:
            _fill_zeros(table, level_count_t * level_count_s)
            # The two halves are interleaved, because distant rows seldom share a cell even in sorted data.
            midpoint = row_count // 2
            upper_code_s = code_s[midpoint:]
            upper_code_t = code_t[midpoint:]
            upper_weights = weights[midpoint:]
            for i in range(midpoint):
                table[numba.uint64(code_t[i] * level_count_s + code_s[i])] += weights[i]
                table[numba.uint64(upper_code_t[i] * level_count_s + upper_code_s[i])] += upper_weights[i]
            if row_count % 2:
                table[code_t[-1] * level_count_s + code_s[-1]] += weights[row_count - 1]
            for level in range(level_count_t):
                source = table[level * level_count_s :]
                for k in range(start_t + level * width_t, start_t + (level + 1) * width_t):
                    factor = values[k]
                    if factor != 0:
                        target = partial_product[local_columns[k] * level_count_s :]
                        for m in range(level_count_s):
                            target[m] += factor * source[m]
        else:
            for i in range(row_count):
                first_t = start_t + code_t[i] * width_t
                for k in range(first_t, first_t + width_t):
                    cell = numba.uint64(local_columns[k] * level_count_s + code_s[i])
                    partial_product[cell] += weights[i] * values[k]
        for local_column in range(map_length):
            target = out[column_map[map_start + local_column]]
            source = partial_product[local_column * level_count_s :]
            for level in range(level_count_s):
                if source[level] != 0:
                    for m in range(start_s + level * width_s, start_s + (level + 1) * width_s):
                        target[columns[m]] += source[level] * values[m]


@compile_kernel
def _get_three_columns(addresses: IntArray, dense_columns: IntArray, first: int, first_row: int) -> Any:
    """Return pointers to three consecutive dense columns, repeating the last column where they run out."""
    last = len(dense_columns) - 1
    return (
        _as_pointer(addresses[dense_columns[first, 0]] + 8 * first_row),
        _as_pointer(addresses[dense_columns[min(first + 1, last), 0]] + 8 * first_row),
        _as_pointer(addresses[dense_columns[min(first + 2, last), 0]] + 8 * first_row),
    )


@compile_kernel
def accumulate_dense_gram(
    codes: IntArray,
    addresses: IntArray,
    descriptors: IntArray,
    columns: IntArray,
    values: FloatArray,
    dense_columns: IntArray,
    row_weights: FloatArray,
    table: FloatArray,
    scaled: FloatArray,
    out: FloatArray,
) -> None:
    """Compute out += D' W diag(z) E B for each block, and add one triangle of D' W D.

    D holds the dense columns. They are taken three at a time, so that the sums stay in registers.
    """
    dense_count = len(dense_columns)
    for s in range(len(descriptors)):
        code_index, multiplier_index, level_count, width, start = descriptors[s, :5]
        code = codes[code_index]
        weights = _scale_weights(row_weights, addresses, multiplier_index, scaled)
        for a in range(0, dense_count, 3):
            x0, x1, x2 = _get_three_columns(addresses, dense_columns, a, 0)
            _fill_zeros(table, 6 * level_count)  # Two partial histograms, as in `_fill_histogram`.
            for i in range(len(weights)):
                cell = numba.uint64(6 * code[i] + 3 * (i & 1))
                # All loads precede the stores, which the compiler must assume to alias them.
                u0 = weights[i] * x0[i]
                u1 = weights[i] * x1[i]
                u2 = weights[i] * x2[i]
                table[cell] += u0
                table[cell + numba.uint64(1)] += u1
                table[cell + numba.uint64(2)] += u2
            for j in range(min(3, dense_count - a)):
                target = out[dense_columns[a + j, 1]]
                for level in range(level_count):
                    total = table[6 * level + j] + table[6 * level + 3 + j]
                    for k in range(start + level * width, start + (level + 1) * width):
                        target[columns[k]] += values[k] * total
    for first_row in range(0, len(row_weights), _TILE_ROWS):
        weights = row_weights[first_row : first_row + _TILE_ROWS]
        for a in range(0, dense_count, 3):
            x0, x1, x2 = _get_three_columns(addresses, dense_columns, a, first_row)
            for b in range(a, dense_count, 3):
                z0, z1, z2 = _get_three_columns(addresses, dense_columns, b, first_row)
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
                for i in range(len(weights)):
                    u0 = weights[i] * x0[i]
                    u1 = weights[i] * x1[i]
                    u2 = weights[i] * x2[i]
                    s00 += u0 * z0[i]
                    s01 += u0 * z1[i]
                    s02 += u0 * z2[i]
                    s10 += u1 * z0[i]
                    s11 += u1 * z1[i]
                    s12 += u1 * z2[i]
                    s20 += u2 * z0[i]
                    s21 += u2 * z1[i]
                    s22 += u2 * z2[i]
                for k, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                    if a + k // 3 < dense_count and b + k % 3 < dense_count:
                        target = out[dense_columns[a + k // 3, 1]]
                        target[dense_columns[b + k % 3, 1]] += total * (0.5 if a == b else 1.0)


@compile_kernel
def accumulate_squared_row_norms(
    codes: IntArray,
    addresses: IntArray,
    descriptors: IntArray,
    columns: IntArray,
    values: FloatArray,
    dense_columns: IntArray,
    factor: FloatArray,
    row: FloatArray,
    out: FloatArray,
) -> None:
    """Compute out[i] += ‖X[i] factor‖² for each row i. `row` must be zero on entry."""
    for i in range(len(out)):
        for s in range(len(descriptors)):
            multiplier_index = descriptors[s, 1]
            width = descriptors[s, 3]
            first = descriptors[s, 4] + codes[descriptors[s, 0], i] * width
            multiplier = _as_pointer(addresses[multiplier_index])[i] if multiplier_index >= 0 else 1.0
            for k in range(first, first + width):
                if values[k] != 0:
                    x = values[k] * multiplier
                    column = columns[k]
                    for j in range(len(row)):
                        row[j] += x * factor[column, j]
        for d in range(len(dense_columns)):
            x = _as_pointer(addresses[dense_columns[d, 0]])[i]
            column = dense_columns[d, 1]
            for j in range(len(row)):
                row[j] += x * factor[column, j]
        total = 0.0
        for j in range(len(row)):
            total += row[j] * row[j]
            row[j] = 0.0
        out[i] += total
