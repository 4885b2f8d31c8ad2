#!/usr/bin/env perl
# usage: client.pl MOUNT      Submits a job, waits, prints its output and forgets it.
use strict;
use warnings;

my $job = "$ARGV[0]/jobs/from-perl";
sub slurp { open my $in, '<', "$job/$_[0]" or die "$job/$_[0]: $!"; local $/; return <$in> }

# The job has the environment that this program started with. Add to it with an [env] section.
open my $spec, '>', "$job.job" or die "$job.job: $!";
print $spec qq(command = expr 6 "*" 7\n);
close $spec or die "$job.job: $!";    # a spec that is not valid fails here
slurp('wait') eq "done\n" or die slurp('why');
print slurp('stdout');
unlink "$job.job" or die "$job.job: $!";
