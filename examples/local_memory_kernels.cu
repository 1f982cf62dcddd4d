// An array that is indexed at run time cannot live in registers.
extern "C" __global__ void look_up_square(int index, int* out) {
  volatile int squares[1000];
  for (int i = 0; i < 1000; ++i) squares[i] = i * i;
  *out = squares[index];
}
