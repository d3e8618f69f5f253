typedef long long Index;  // what a Python integer arrives as

#define WARP 32
#define ALL_LANES 0xffffffffu
#define HUGE_VALUE 1e300

__device__ inline Index thread_number() { return (Index)blockIdx.x * THREADS + threadIdx.x; }

#ifdef ROOT
__device__ inline float halvings(float s) { return exp2f(-s); }

__device__ const double sixteenths[16] = {SIXTEENTHS};  // 2^(i/16)

// 2^-s, exact to rounding until it stops falling at 2^-1000. It takes two thirds of the
// arithmetic of the library's exp2, and no branch.
__device__ inline double halvings(double s) {
    const double LN2 = 0.6931471805599453, ROUNDER = 0x1.8p48;  // whose last bit is a sixteenth
    s = __hiloint2double(min(__double2hiint(s), 0x408f4000), __double2loint(s));
    double rounded = ROUNDER - s, rest = (ROUNDER - rounded) - s, value = 0;
    double term = LN2 * LN2 * LN2 * LN2 * LN2 * LN2 / 720;
#pragma unroll
    for (int n = 6; n > 0; term *= n / LN2, n--) value = n == 6 ? term : value * rest + term;
    int steps = __double2loint(rounded);
    double step = sixteenths[steps & 15];
    step = __hiloint2double(__double2hiint(step) + (steps >> 4) * (1 << 20), __double2loint(step));
    return (value * rest + 1) * step;
}

// The form that all kernels share, (1 + a s + b s^2) 2^-s, at a squared distance of scaled rows.
template <typename Real>
__device__ inline Real kernel_at(Real squared) {
    if (!ROOT) return halvings(squared);
    Real s = sqrt(fmin(squared, Real(1e6)));  // else the polynomial could overflow
    return (1 + s * (Real(LINEAR) + Real(QUADRATIC) * s)) * halvings(s);
}
#endif
