// One row of a Cholesky factor with diagonal pivoting, which cuSOLVER does not have.
//
// Columns keep their places. The rows of U before `start` are already subtracted from `gram`.
// `left` has two rows that take turns to hold what is left of the diagonal, negative once taken.
extern "C" __global__ void pivot(
    double* U, Index* pivots, double* left, const double* __restrict__ gram, Index n, Index start,
    Index row, double tolerance) {
    __shared__ double values[THREADS];
    __shared__ int places[THREADS];
    const double* before = left + row % 2 * n;

    // Every block finds the pivot for itself, which saves a launch.
    double largest = -HUGE_VALUE;
    int place = 0;
#pragma unroll 16
    for (int j = threadIdx.x; j < n; j += THREADS)
        if (before[j] > largest) largest = before[j], place = j;
    for (int gap = THREADS / 2; gap; gap /= 2) {
        values[threadIdx.x] = largest, places[threadIdx.x] = place;
        __syncthreads();
        double other = values[threadIdx.x ^ gap];
        int there = places[threadIdx.x ^ gap];
        if (other > largest || (other == largest && there < place)) largest = other, place = there;
        __syncthreads();
    }

    Index j = thread_number();
    if (j >= n) return;
    double value = 0;
    if (largest > tolerance) {
        if (j == 0) pivots[row] = place;
        value = gram[place * n + j];
#pragma unroll 16
        for (Index k = start; k < row; k++) value -= U[k * n + place] * U[k * n + j];
        value = j == place ? sqrt(largest) : value / sqrt(largest);
    }
    U[row * n + j] = value;
    left[(row + 1) % 2 * n + j] = j == place ? -HUGE_VALUE : before[j] - value * value;
}
