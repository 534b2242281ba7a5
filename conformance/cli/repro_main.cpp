#include "conformance/cli/reproducer.hpp"

int main(int argc, char** argv) { return lastbit::run_reproducer(LASTBIT_REPRO_OP, argc, argv); }
