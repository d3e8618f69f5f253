// Exact fits on many small groups of rows. One block builds, factors and solves each system.
//
// The factor U is made a panel of WARP rows at a time, with a thread for each column. A panel's
// kernel entries are computed just before they are eliminated, so only U is ever stored. The
// targets ride along as extra columns, which does the forward substitution. With QUERIES, the
// extra columns are kernel values instead, and what U explains of them gives their variance.

#define EPSILON 2.220446049250313e-16
#define FOR_PANEL(i) _Pragma("unroll") for (int i = 0; i < WARP; i++)

struct alignas(16) Shared {
    double tile[WARP][WARP], diagonal[WARP][WARP], vector[WARP];
    int next, failed;
};

struct System {
    const double *rows, *y, *ridge, *amplitudes;
    const Index *members, *queries;
    double* U;
    int n, padded, pitch, features, targets;  // rows from n to padded are those of the identity
};

__device__ inline double prior_variance(const double* amplitudes) {
    double total = 0;
#define TERM(first, stop, root, a, b, amplitude) total += amplitude;
    TERMS
#undef TERM
    return total;
}

// From one member to rows p and on, in the columns of one term. The whole block must call this.
__device__ inline void squared_distances(
    double* out, const System& s, int p, Index member, bool wanted, int start, int stop,
    Shared& shared) {
    FOR_PANEL(i) out[i] = 0;
    for (int first = start; first < stop; first += WARP) {
        int count = min(WARP, stop - first), lane = threadIdx.x % WARP;
        const double* row = s.rows + s.members[min(p + lane, s.n - 1)] * s.features + first;
        __syncthreads();
        for (int k = threadIdx.x / WARP; k < count; k += THREADS / WARP)
            shared.tile[k][lane] = row[k];
        __syncthreads();
#pragma unroll 1
        for (int k = 0; k < count && wanted; k++) {
            double x = s.rows[member * s.features + first + k];
            FOR_PANEL(i) out[i] += (x - shared.tile[k][i]) * (x - shared.tile[k][i]);
        }
    }
}

// Rows p and on of column j of [K + diag(ridge), y].
__device__ inline void build(double* a, const System& s, int p, int j, Shared& shared) {
    const bool extra = j >= s.padded && j < s.padded + s.targets, query = QUERIES && extra;
    const Index member = query ? s.queries[j - s.padded] : s.members[min(j, s.n - 1)];
    const double* amplitudes = s.amplitudes;
    const bool wanted = j < s.n || query;
    double squared[WARP];
    FOR_PANEL(i) a[i] = -0.0;  // which the compiler need not add
#define TERM(first, stop, root, linear, quadratic, amplitude)              \
    squared_distances(squared, s, p, member, wanted, first, stop, shared); \
    if (wanted) FOR_PANEL(i) a[i] += amplitude * term_at<root>(squared[i], linear, quadratic, powers);
    TERMS
    if (wanted) {
        double ridge = query ? 0 : s.ridge[member];
        // A smaller ridge would be lost in rounding.
        if (!query && ridge < EPSILON * s.n * prior_variance(amplitudes)) shared.failed = 1;
        FOR_PANEL(i) a[i] = p + i < s.n ? a[i] + (p + i == j ? ridge : 0) : 0;
    } else if (j < s.padded) {
        FOR_PANEL(i) a[i] = p + i == j;
    } else if (extra) {
        FOR_PANEL(i) if (p + i < s.n) a[i] = s.y[s.members[p + i] * s.targets + j - s.padded];
    }
}

// The square of U at a row and column.
__device__ inline void load_tile(const System& s, int row, int column, Shared& shared) {
    const double* from = s.U + row * s.pitch + column + threadIdx.x % WARP;
    __syncthreads();
#pragma unroll
    for (int step = 0; step < WARP; step += THREADS / WARP) {
        int k = step + threadIdx.x / WARP;
        shared.tile[k][threadIdx.x % WARP] = from[k * s.pitch];
    }
    __syncthreads();
}

__device__ inline void subtract_earlier(double* a, const System& s, int p, int j, Shared& shared) {
    for (int first = 0; first < p; first += WARP) {
        load_tile(s, first, p, shared);
        if (j >= s.padded + s.targets) continue;
#pragma unroll 1
        for (int half = 0; half < WARP; half += WARP / 2) {
            double u[WARP / 2];  // loaded together, so that their latencies overlap
#pragma unroll
            for (int k = 0; k < WARP / 2; k++) u[k] = s.U[(first + half + k) * s.pitch + j];
#pragma unroll
            for (int k = 0; k < WARP / 2; k++) FOR_PANEL(i) a[i] -= u[k] * shared.tile[half + k][i];
        }
    }
}

// With FACTORS, this warp holds the panel's diagonal square, and publishes its factor.
template <bool FACTORS>
__device__ inline void eliminate(double* a, Shared& shared) {
    FOR_PANEL(k) {
        if (FACTORS) {
            double pivot = __shfl_sync(ALL_LANES, a[k], k), reciprocal = rsqrt(pivot);
            if (!(pivot > 0)) shared.failed = 1;
            if (threadIdx.x == 0) shared.vector[k] = reciprocal;
            shared.diagonal[k][threadIdx.x] = a[k] * reciprocal;
            __syncwarp();
        }
        a[k] *= shared.vector[k];
        FOR_PANEL(i) if (i > k) a[i] -= shared.diagonal[k][i] * a[k];
    }
}

__device__ inline void factor(const System& s, Shared& shared) {
    for (int p = 0; p < s.padded; p += WARP) {
        for (int strip = p; strip < s.padded + s.targets; strip += THREADS) {
            int j = strip + threadIdx.x;
            double a[WARP];
            build(a, s, p, j, shared);
            subtract_earlier(a, s, p, j, shared);
            if (j < p + WARP) eliminate<true>(a, shared);
            __syncthreads();
            if (j >= s.padded + s.targets) continue;
            if (j >= p + WARP) eliminate<false>(a, shared);
            FOR_PANEL(i) s.U[(p + i) * s.pitch + j] = a[i];
        }
    }
}

// Solve U c = the column of target t, into every s.targets-th place of c.
__device__ inline void substitute_back(double* c, const System& s, int t, Shared& shared) {
    constexpr int ROWS = WARP / (THREADS / WARP);  // of a panel, for each warp
    int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * ROWS;
    for (int p = s.padded - WARP; p >= 0; p -= WARP) {
        load_tile(s, p, p, shared);
        const double* rows = s.U + (p + first) * s.pitch;
        double sums[ROWS] = {};
        for (int j = p + WARP + lane; j < s.n; j += WARP)
#pragma unroll
            for (int i = 0; i < ROWS; i++) sums[i] += rows[i * s.pitch + j] * c[j * s.targets];
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            for (int gap = WARP / 2; gap; gap /= 2)
                sums[i] += __shfl_xor_sync(ALL_LANES, sums[i], gap);
            if (lane == i) shared.vector[first + i] = rows[i * s.pitch + s.padded + t] - sums[i];
        }
        __syncthreads();
        if (threadIdx.x >= WARP) continue;
        double rest = shared.vector[lane], reciprocal = 1 / shared.tile[lane][lane];
        for (int k = WARP - 1; k > 0; k--) {
            double known = __shfl_sync(ALL_LANES, rest * reciprocal, k);
            if (lane < k) rest -= shared.tile[lane][k] * known;
        }
        if (p + lane < s.n) c[(p + lane) * s.targets] = rest * reciprocal;
    }
}

__device__ inline void unexplained(double* out, const System& s) {
    for (int t = threadIdx.x; t < s.targets; t += THREADS) {
        const double* column = s.U + s.padded + t;
        double left = prior_variance(s.amplitudes);
        for (int i = 0; i < s.n; i++) left -= column[i * s.pitch] * column[i * s.pitch];
        out[t] = fmax(left, 0.0);
    }
}

// Each block has a slot of room for U, and takes the next group until none is left. A group's
// span is four places in `members`: the start and end of its own rows, and of its queries.
extern "C" __global__ __launch_bounds__(THREADS, RESIDENT) void solve(
    double* out, bool* failed, double* room, Index slot, int* taken, const Index* spans,
    Index count, const double* rows, Index features, const double* y, Index targets,
    const double* ridge, const Index* members, const double* amplitudes) {
    __shared__ Shared shared;
    while (true) {
        if (threadIdx.x == 0) shared.next = atomicAdd(taken, 1), shared.failed = 0;
        __syncthreads();
        int group = shared.next;
        if (group >= count) return;
        const Index* span = spans + 4 * group;
        int n = span[1] - span[0], padded = (n + WARP - 1) / WARP * WARP;
        if (QUERIES) targets = span[3] - span[2];
        int pitch = padded + (targets + WARP - 1) / WARP * WARP;
        System s = {rows, y, ridge, amplitudes, members + span[0], members + span[2],
                    room + blockIdx.x * slot, n, padded, pitch, (int)features, (int)targets};
        factor(s, shared);
        __syncthreads();
        if (QUERIES) unexplained(out + span[2], s);
        for (int t = 0; t < targets && !QUERIES; t++)
            substitute_back(out + span[0] * targets + t, s, t, shared);
        __syncthreads();
        if (threadIdx.x == 0) failed[group] = shared.failed;
    }
}
