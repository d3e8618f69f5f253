#define TIE 1e-12  // distances this close, relatively, could be ordered otherwise by rounding

// For each row: the distances to its COUNT nearest centres, their numbers, and whether any tie.
extern "C" __global__ __launch_bounds__(THREADS) void nearest(
    double* __restrict__ out, const Point* __restrict__ rows, Index n,
    const Point* __restrict__ centres, Index m) {
    Index i = thread_number();
    if (i >= n) return;
    const Point row = rows[i];
    double best[COUNT + 1];
    int found[COUNT + 1] = {};
#pragma unroll
    for (int k = 0; k <= COUNT; k++) best[k] = HUGE_VALUE;
#pragma unroll 4
    for (int j = 0; j < m; j++) {
        double squared = squared_distance(row, centres[j]);
        if (squared >= best[COUNT]) continue;
#pragma unroll
        for (int k = COUNT; k >= 0; k--) {
            if (k > 0 && squared < best[k - 1]) best[k] = best[k - 1], found[k] = found[k - 1];
            else if (squared < best[k]) best[k] = squared, found[k] = j;
        }
    }
    double* result = out + i * (2 * COUNT + 1);
    bool tied = false;
#pragma unroll
    for (int k = 0; k < COUNT; k++) {
        result[k] = sqrt(best[k]), result[COUNT + k] = found[k];
        tied |= best[k] * (1 + TIE) >= best[k + 1];
    }
    result[2 * COUNT] = tied;
}
