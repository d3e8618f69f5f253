// A scaled row with the values that it carries, laid out for 16-byte loads.
struct alignas(16) Point {
    REAL x[FEATURES];
    REAL norm;
    REAL values[TARGETS];
};

// Loops over up to this many features keep them in registers.
#define FOR_FEATURES(k, first, stop) _Pragma("unroll 64") for (int k = first; k < stop; k++)

template <int FIRST = 0, int STOP = FEATURES>
__device__ inline REAL squared_distance(const Point& a, const Point& b) {
    REAL total = 0;
    FOR_FEATURES(k, FIRST, STOP) total += (a.x[k] - b.x[k]) * (a.x[k] - b.x[k]);
    return total;
}

// Centring is done in double precision, so that large offsets lose nothing.
extern "C" __global__ void pack(Point* out, const double* rows, Index n, const double* scaling) {
    Index i = thread_number();
    if (i >= n) return;
    REAL norm = 0;
    for (int k = 0; k < FEATURES; k++) {
        REAL x = (rows[i * FEATURES + k] - scaling[k]) * scaling[FEATURES + k];
        out[i].x[k] = x;
        norm += x * x;
    }
    out[i].norm = norm;
}
