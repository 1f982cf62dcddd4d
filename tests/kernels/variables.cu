__constant__ int coefficients[4] = {1, 2, 3, 4};
__device__ int counter = 7;
__managed__ int managed_value = 11;

// Writes the sum of the coefficients, `counter` and `managed_value`, then adds one to the last two.
extern "C" __global__ void use_variables(int* out) {
  out[0] = coefficients[0] + coefficients[1] + coefficients[2] + coefficients[3];
  out[1] = counter++;
  out[2] = managed_value++;
}
