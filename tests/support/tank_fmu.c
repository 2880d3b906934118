/* A co-simulation FMU for FMI 2, or with -DFMI3 for FMI 3: a heated tank with a lag of 20 s.
   Its variables are valve, flow and temperature. A flow over 100 makes a step fail. */
#include <math.h>
#include <stddef.h>
#include <stdlib.h>

static void *make(void) {
    double *v = calloc(3, sizeof(double));
    v[2] = 20;
    return v;
}
static int step(double *v, double dt) {
    double steady = 20 + 0.8 * v[0] - v[1];
    v[2] = steady + (v[2] - steady) * exp(-dt / 20);
    return v[1] > 100 ? 3 : 0;
}
static int get(double *v, const unsigned *at, size_t n, double *out) {
    while (n--) out[n] = v[at[n]];
    return 0;
}
static int set(double *v, const unsigned *at, size_t n, const double *in) {
    while (n--) v[at[n]] = in[n];
    return 0;
}

#ifdef FMI3
void *fmi3InstantiateCoSimulation(void) { return make(); }
void fmi3FreeInstance(void *v) { free(v); }
int fmi3DoStep(double *v, double t, double dt) { return step(v, dt); }
int fmi3GetFloat64(double *v, const unsigned *at, size_t n, double *out) { return get(v, at, n, out); }
int fmi3SetFloat64(double *v, const unsigned *at, size_t n, const double *in) { return set(v, at, n, in); }
int fmi3EnterInitializationMode(void) { return 0; }
int fmi3ExitInitializationMode(void) { return 0; }
#else
void *fmi2Instantiate(void) { return make(); }
void fmi2FreeInstance(void *v) { free(v); }
int fmi2DoStep(double *v, double t, double dt) { return step(v, dt); }
int fmi2GetReal(double *v, const unsigned *at, size_t n, double *out) { return get(v, at, n, out); }
int fmi2SetReal(double *v, const unsigned *at, size_t n, const double *in) { return set(v, at, n, in); }
int fmi2SetupExperiment(void) { return 0; }
int fmi2EnterInitializationMode(void) { return 0; }
int fmi2ExitInitializationMode(void) { return 0; }
#endif
