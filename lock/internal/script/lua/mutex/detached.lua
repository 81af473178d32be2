-- The count of a detached hold, which every client reads as 1. A late copy of its
-- acquire can create the field again, but not this value, so a spent ticket stays
-- spent.
local DETACHED = '01'
