// Centres wait in shared memory a run at a time, and their terms are summed in REAL before they
// join a total in double precision.
constexpr int RUN = sizeof(Point) > 16384 ? 1 : sizeof(Point) > 256 ? 16384 / sizeof(Point) : 64;
constexpr bool STAGED = sizeof(Point) <= 16384;

// |x|^2 - 2 x.u + |u|^2 is half the arithmetic of differences, but it cancels far from the origin.
__device__ inline Point prepared(Point row) {
    if (EXPANDED) FOR_FEATURES(k, 0, FEATURES) row.x[k] *= -2;
    return row;
}

template <int FIRST, int STOP>
__device__ inline REAL squared(const Point& row, const Point& centre) {
    if (!EXPANDED) return squared_distance<FIRST, STOP>(row, centre);
    REAL total = row.norm + centre.norm;
    FOR_FEATURES(k, 0, FEATURES) total += row.x[k] * centre.x[k];
    return total;
}

__device__ inline REAL entry(
    const Point& row, const Point& centre, const double* amplitudes, const double* table) {
    REAL total = -0.0;  // which the compiler need not add
#define TERM(first, stop, root, a, b, amplitude) \
    total += REAL(amplitude) * term_at<root>(squared<first, stop>(row, centre), a, b, table);
    TERMS
    return total;
}

// out[y] = K(rows, centres) values, over the y-th span of centres. No entry of K is ever stored:
// a thread holds OWN rows in registers, and its whole warp reads the same centre.
extern "C" __global__ __launch_bounds__(THREADS) void product(
    double* __restrict__ out, const Point* __restrict__ rows, Index n,
    const Point* __restrict__ centres, Index m, Index span,
    const double* __restrict__ amplitudes) {
    constexpr int WORDS = sizeof(Point) / sizeof(int4), LOOKED_UP = sizeof(REAL) == 8 ? STEPS : 0;
    __shared__ int4 staged[STAGED ? RUN * WORDS : 1];
    __shared__ double table[LOOKED_UP + 1];
    for (int i = threadIdx.x; i < LOOKED_UP; i += THREADS) table[i] = powers[i];
    Index first = (Index)blockIdx.x * THREADS * OWN + threadIdx.x;
    Index stop = min(m, (blockIdx.y + 1) * span);
    Point own[OWN];
    double totals[OWN][TARGETS] = {};
#pragma unroll
    for (int i = 0; i < OWN; i++) own[i] = prepared(rows[min(first + i * THREADS, n - 1)]);
    for (Index start = blockIdx.y * span; start < stop; start += RUN) {
        REAL sums[OWN][TARGETS] = {};
        int count = min(stop - start, (Index)RUN);
        __syncthreads();
        for (int i = threadIdx.x; STAGED && i < count * WORDS; i += THREADS)
            staged[i] = ((const int4*)(centres + start))[i];
        __syncthreads();
#pragma unroll 2
        for (int j = 0; j < count; j++) {
            const Point centre = STAGED ? ((const Point*)staged)[j] : centres[start + j];
#pragma unroll
            for (int i = 0; i < OWN; i++) {
                REAL value = entry(own[i], centre, amplitudes, table);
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
    const Point* __restrict__ centres, Index m, const double* __restrict__ amplitudes) {
    Index j = thread_number();
    if (j >= m) return;
    const Point centre = prepared(centres[j]);
    for (Index i = blockIdx.y; i < n; i += gridDim.y)
        out[i * m + j] = entry(centre, rows[i], amplitudes, powers);
}

// The fit of one cell at one query, for each such pair. Pairs are sorted by cell.
extern "C" __global__ void cell_products(
    double* __restrict__ out, const Point* __restrict__ queries, const Index* __restrict__ pairs,
    Index n, const Point* __restrict__ rows, const int* __restrict__ members,
    const double* __restrict__ coefficients, const double* __restrict__ amplitudes) {
    Index pair = thread_number();
    if (pair >= n) return;
    const Point query = prepared(queries[pairs[pair]]);
    double totals[TARGETS] = {};
    for (Index j = pairs[n + pair], stop = pairs[2 * n + pair]; j < stop; j++) {
        double value = entry(query, rows[members[j]], amplitudes, powers);
        for (int t = 0; t < TARGETS; t++) totals[t] += value * coefficients[j * TARGETS + t];
    }
    for (int t = 0; t < TARGETS; t++) out[pair * TARGETS + t] = totals[t];
}
