#define RUN 64  // terms that are summed in REAL before they join a total in double precision

// |x|^2 - 2 x.u + |u|^2 is half the arithmetic of differences, but it cancels far from the origin.
__device__ inline Point prepared(Point row) {
    if (EXPANDED) FOR_FEATURES(k) row.x[k] *= -2;
    return row;
}

__device__ inline REAL entry(const Point& row, const Point& centre) {
    if (!EXPANDED) return kernel_at(squared_distance(row, centre));
    REAL total = row.norm + centre.norm;
    FOR_FEATURES(k) total += row.x[k] * centre.x[k];
    return kernel_at(total);
}

// out[y] = K(rows, centres) values, over the y-th span of centres. No entry of K is ever stored:
// a thread holds OWN rows in registers, and its whole warp reads the same centre.
extern "C" __global__ __launch_bounds__(THREADS) void product(
    double* __restrict__ out, const Point* __restrict__ rows, Index n,
    const Point* __restrict__ centres, Index m, Index span) {
    Index first = (Index)blockIdx.x * THREADS * OWN + threadIdx.x;
    Index stop = min(m, (blockIdx.y + 1) * span);
    Point own[OWN];
    double totals[OWN][TARGETS] = {};
#pragma unroll
    for (int i = 0; i < OWN; i++) own[i] = prepared(rows[min(first + i * THREADS, n - 1)]);
    for (Index start = blockIdx.y * span; start < stop; start += RUN) {
        REAL sums[OWN][TARGETS] = {};
        int count = min(stop - start, (Index)RUN);
#pragma unroll 2
        for (int j = 0; j < count; j++) {
            const Point centre = centres[start + j];
#pragma unroll
            for (int i = 0; i < OWN; i++) {
                REAL value = entry(own[i], centre);
                for (int t = 0; t < TARGETS; t++) sums[i][t] += value * centre.values[t];
            }
        }
#pragma unroll
        for (int i = 0; i < OWN; i++)
            for (int t = 0; t < TARGETS; t++) totals[i][t] += sums[i][t];
    }
#pragma unroll
    for (int i = 0; i < OWN; i++)
        for (int t = 0; t < TARGETS; t++)
            if (first + i * THREADS < n)
                out[(blockIdx.y * n + first + i * THREADS) * TARGETS + t] = totals[i][t];
}

// out = K(rows, centres), with a thread for each column.
extern "C" __global__ void fill(
    REAL* __restrict__ out, const Point* __restrict__ rows, Index n,
    const Point* __restrict__ centres, Index m) {
    Index j = thread_number();
    if (j >= m) return;
    const Point centre = prepared(centres[j]);
    for (Index i = blockIdx.y; i < n; i += gridDim.y) out[i * m + j] = entry(centre, rows[i]);
}

// The fit of one cell at one query, for each such pair. Pairs are sorted by cell.
extern "C" __global__ void cell_products(
    double* __restrict__ out, const Point* __restrict__ queries, const Index* __restrict__ pairs,
    Index n, const Point* __restrict__ rows, const int* __restrict__ members,
    const double* __restrict__ coefficients) {
    Index pair = thread_number();
    if (pair >= n) return;
    const Point query = prepared(queries[pairs[pair]]);
    double totals[TARGETS] = {};
    for (Index j = pairs[n + pair], stop = pairs[2 * n + pair]; j < stop; j++) {
        double value = entry(query, rows[members[j]]);
        for (int t = 0; t < TARGETS; t++) totals[t] += value * coefficients[j * TARGETS + t];
    }
    for (int t = 0; t < TARGETS; t++) out[pair * TARGETS + t] = totals[t];
}
