typedef long long Index;  // what a Python integer arrives as

#define WARP 32
#define ALL_LANES 0xffffffffu
#define HUGE_VALUE 1e300

__device__ inline Index thread_number() { return (Index)blockIdx.x * THREADS + threadIdx.x; }

#ifdef TERMS
#define STEPS (1 << TABLE_BITS)

__device__ const double powers[STEPS] = {TABLE};  // 2^(i / STEPS)

__device__ inline float halvings(float s, const double*) { return exp2f(-s); }

// 2^-s, exact to rounding until it stops falling at 2^-1000. With a copy of `powers`, it takes a
// third of the arithmetic of the library's exp2, and no branch.
__device__ inline double halvings(double s, const double* table) {
    const double LN2 = 0.6931471805599453, ROUNDER = 0x1.8p52 / STEPS;  // whose last bit is a step
    s = __hiloint2double(min(__double2hiint(s), 0x408f4000), __double2loint(s));
    double rounded = ROUNDER - s, rest = (ROUNDER - rounded) - s;
    int steps = __double2loint(rounded);
    double power = table[steps & (STEPS - 1)];
    int high = __double2hiint(power) + (steps >> TABLE_BITS) * (1 << 20);
    double series = 1 + rest * (LN2 + rest * (LN2 * LN2 / 2 + rest * (LN2 * LN2 * LN2 / 6)));
    return series * __hiloint2double(high, __double2loint(power));
}

// The form that all terms share, (1 + a s + b s^2) 2^-s, at a squared distance of scaled rows.
template <bool ROOT, typename Real>
__device__ inline Real term_at(Real squared, double a, double b, const double* table) {
    if (!ROOT) return halvings(squared, table);
    Real s = sqrt(fmin(squared, Real(1e6)));  // else the polynomial could overflow
    return (1 + s * (Real(a) + Real(b) * s)) * halvings(s, table);
}
#endif
