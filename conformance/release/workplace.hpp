#pragma once

#include "conformance/report/report.hpp"

namespace lastbit {

// The subfolder of OUT in which a run keeps its journal and its cases until its report is whole.
class Workplace {
 public:
  // Writes nothing. Throws InputError if the run would have to replace files that are not
  // lastbit's.
  explicit Workplace(Path out);

  const Path& folder() const { return folder_; }
  bool has_journal() const;

  // Where the report belongs: OUT, or here if it is cut short and OUT has a better one.
  Path place_for(const Report& report) const;
  // Writes it there. Throws InputError if the disk refuses. Gives true if the run is over, and so
  // what it kept here is removed.
  bool publish(const Report& report, const Path& place) const;

 private:
  Path out_;
  Path folder_;
  bool is_borrowed_ = false;  // the folder is the user's, and stays even if it is empty
};

}  // namespace lastbit
