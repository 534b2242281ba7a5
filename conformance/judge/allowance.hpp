// Kept for programs that include this header by its first name.
#pragma once

#include "conformance/operation/allowance.hpp"
