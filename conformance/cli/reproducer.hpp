#pragma once

// Each operation's reproducer is compiled apart, so this includes nothing.

namespace lastbit {

// The main function of lastbit-repro-<op>.
int run_reproducer(const char* op, int argc, char** argv);

}  // namespace lastbit
