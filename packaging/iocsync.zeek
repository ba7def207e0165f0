##! Withdraws the items that have left an iocsync list. Without this, Zeek keeps every item that it has ever read.
##! Load it after you have added the list to Intel::read_files.

@load base/frameworks/intel

module Iocsync;

type Items: table[string, Intel::Type, string] of Intel::Item;

## For each input stream, the items of the read that is under way, and those of the last whole read.
global being_read: table[string] of Items;
global last_read: table[string] of Items;

event Intel::read_entry(desc: Input::EventDescription, tpe: Input::Event, item: Intel::Item)
	{
	if ( desc$name !in being_read )
		being_read[desc$name] = Items();

	being_read[desc$name][item$indicator, item$indicator_type, item$meta$source] = item;
	}

event Input::end_of_data(name: string, source: string)
	{
	local current = Items();

	if ( name in being_read )
		current = being_read[name];
	else if ( name !in last_read )
		return;

	if ( name in last_read )
		for ( [indicator, indicator_type, item_source], item in last_read[name] )
			if ( [indicator, indicator_type, item_source] !in current )
				Intel::remove(item);

	last_read[name] = current;
	delete being_read[name];
	}
