/* A tank, with as much of FMI 2 and 3 as stepping it takes. It stands in for a modelling tool's export. */
#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, ERROR = 3 };
enum { AREA, LEAK, PUMP_POWER, FIRST_LEVEL, PUMP, LEVEL, VARIABLES };

static void *instantiate(void) {
    const double starts[VARIABLES] = {1.0, 0.1, 0.3, 0.2};
    return memcpy(malloc(sizeof starts), starts, sizeof starts);
}

static int initialise(double *v) {
    v[LEVEL] = v[FIRST_LEVEL];
    return OK;
}

static int step(double *v, double seconds) {
    double flow = v[PUMP_POWER] * v[PUMP] - v[LEAK] * sqrt(v[LEVEL]);
    v[LEVEL] = fmin(fmax(v[LEVEL] + seconds * flow / v[AREA], 0), 1);
    return OK;
}

static int get(double *v, const unsigned *references, size_t count, double *values) {
    for (size_t i = 0; i < count; ++i) values[i] = v[references[i]];
    return OK;
}

static int set(double *v, const unsigned *references, size_t count, const double *values) {
    for (size_t i = 0; i < count; ++i) v[references[i]] = values[i];
    return OK;
}

void *fmi2Instantiate(void) { return instantiate(); }
int fmi2SetupExperiment(void) { return OK; }
int fmi2EnterInitializationMode(void) { return OK; }
int fmi2ExitInitializationMode(void *v) { return initialise(v); }
int fmi2GetReal(void *v, const unsigned *at, size_t count, double *values) { return get(v, at, count, values); }
int fmi2SetReal(void *v, const unsigned *at, size_t count, double *values) { return set(v, at, count, values); }
int fmi2DoStep(void *v, double time, double seconds) { return step(v, seconds); }
void fmi2FreeInstance(void *v) { free(v); }

void *fmi3InstantiateCoSimulation(void) { return instantiate(); }
int fmi3EnterInitializationMode(void) { return OK; }
int fmi3ExitInitializationMode(void *v) { return initialise(v); }
int fmi3GetFloat64(void *v, const unsigned *at, size_t count, double *values) { return get(v, at, count, values); }
int fmi3SetFloat64(void *v, const unsigned *at, size_t count, double *values) { return set(v, at, count, values); }
int fmi3DoStep(void *v, double time, double seconds) { return step(v, seconds); }
void fmi3FreeInstance(void *v) { free(v); }
