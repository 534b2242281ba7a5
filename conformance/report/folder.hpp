#pragma once

#include "conformance/report/report.hpp"

// The files of a report in a folder that may hold other people's too. write_report() is here as
// well.

namespace lastbit {

// Throws InputError if write_report() would have to replace a file that lastbit did not write.
void require_room_for_report(const Path& folder);

// Whether anything there has the name of one of a report's files or subfolders.
bool has_names_of_a_report(const Path& folder);

// Removes the pages and the case files that lastbit wrote there, and nothing else.
void remove_report(const Path& folder);

}  // namespace lastbit
